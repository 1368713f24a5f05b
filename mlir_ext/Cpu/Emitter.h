// Generates LLVM IR for a function of Linalg on tensors.
//
// Ops are emitted in order. A scalar becomes a register, a memref a view, and a tensor a tile unless the plan has
// fused it. Tiles live in scratch memory, and an op overwrites the tile of an operand that dies with it.
#ifndef TLE_CPU_EMITTER_H
#define TLE_CPU_EMITTER_H

#include "Cpu/FusionPlan.h"
#include "Cpu/Scratch.h"
#include "Cpu/View.h"
#include "Dialect/Tle.h"

#include <map>

namespace mlir::tle::cpu {

/// A place where a program can fail.
struct FailureSite {
  std::string kind, message;
  Location location;
};

class Emitter {
public:
  /// `program` has the signature of `tle::Program`. Throws `Unsupported`.
  Emitter(func::FuncOp function, llvm::Function *program, Processor processor);

  int64_t scratchBytes() const { return scratch.size(); }
  ArrayRef<FailureSite> failureSites() const { return sites; }

private:
  struct Tile {
    View view;
    /// Null if the storage is not the tile's own to overwrite.
    Slot *slot = nullptr;
    /// The memref whose storage the tile shares, if any.
    Value shared = {};
    /// For a tile that is read in global memory, the op that read it first.
    Operation *firstReader = nullptr;
  };

  /// Where control flow keeps a value: a tile for a tensor, variables for anything else.
  struct Carrier {
    Tile tile;
    SmallVector<llvm::AllocaInst *> variables;
  };

  /// The tiles that an expression reads, and whether it reads each only at the position it computes.
  using Leaves = llvm::SmallMapVector<Value, bool, 4>;
  /// The fused tensors that one loop body has already computed.
  using Memo = std::map<std::pair<void *, Lanes>, Reg>;

  // Emitter.cpp
  void bindArguments(func::FuncOp function);
  void emitBlock(Block &block);
  void emit(Operation *op);
  void emit(arith::ConstantOp op);
  void emit(cf::AssertOp op);
  void emit(PrintOp op);
  int32_t addSite(StringRef kind, StringRef message, Location location);
  Regs scalarsOf(ValueRange values);
  Regs scalarsOf(ArrayRef<OpFoldResult> values);

  // Evaluate.cpp
  Reg evaluate(Value tensor, const Lanes &lanes, Memo &memo);
  Reg evaluate(Value tensor, const Lanes &lanes);
  Reg load(Tile &tile, const Lanes &lanes);
  Reg evaluateDefinition(OpResult tensor, const Lanes &lanes, Memo &memo);
  Reg evaluateStructured(linalg::LinalgOp op, const Lanes &lanes, Memo &memo);
  Reg evaluateReshape(Operation *op, const Lanes &lanes, Memo &memo);
  Reg evaluateSlice(tensor::ExtractSliceOp op, const Lanes &lanes, Memo &memo);
  Regs applyBody(Block &body, ArrayRef<Reg> arguments, const Lanes &iteration);
  Regs clampedOffsets(OffsetSizeAndStrideOpInterface op, Value whole);
  bool prefersColumns(Value tensor);
  void forEachVector(Value tensor, unsigned width, function_ref<void(const Lanes &, Reg)> consume);

  // Tiles.cpp
  Tile newTile(Type element, ArrayRef<int64_t> shape);
  Tile newTile(Value like);
  void bindTile(Value tensor, const Tile &tile);
  Leaves leavesOf(ValueRange tensors);
  void fill(const View &target, Value tensor);
  Tile writableCopy(Value tensor, ValueRange others);
  Tile writableCopy(OpOperand &operand);
  View viewOf(Value tensor);
  Regs clampedPosition(Value tensor, ValueRange indices);
  void emit(tensor::InsertOp op);
  void emit(tensor::InsertSliceOp op);
  void emit(tensor::FromElementsOp op);
  void emit(tensor::ConcatOp op);

  // Memory.cpp
  const View &viewFor(Value memref) { return views.find(memref)->second; }
  void bindView(Value memref, View view) { views[memref] = std::move(view); }
  View globalAt(Type element, Reg address);
  View slice(const View &view, OffsetSizeAndStrideOpInterface op, ArrayRef<Reg> offsets,
             const llvm::SmallBitVector &dropped);
  void noteAccess(Value memref);
  Reg updateAtomically(Value memref, ValueRange indices, function_ref<Reg(Reg)> update);
  Reg isClearOf(Value tensor, Value memref);
  Reg shouldStream(const View &target, Value tensor);
  void emitAllocation(Value memref);
  void emit(memref::ReinterpretCastOp op);
  void emit(memref::LoadOp op);
  void emit(memref::StoreOp op);
  void emit(memref::CopyOp op);
  void emit(memref::AtomicRMWOp op);
  void emit(memref::GenericAtomicRMWOp op);
  void emit(bufferization::ToTensorOp op);
  void emit(bufferization::MaterializeInDestinationOp op);

  // ControlFlow.cpp
  Regs flatten(Value value);
  void unflatten(Value value, ArrayRef<Reg> parts);
  Carrier newCarrier(Value value, std::optional<Tile> tile = std::nullopt);
  SmallVector<Carrier> carryInitial(MutableArrayRef<OpOperand> operands);
  void assign(ArrayRef<Carrier> carriers, ValueRange values);
  void bind(ValueRange values, ArrayRef<Carrier> carriers);
  std::optional<Tile> inheritedTile(scf::IfOp op, unsigned result, ArrayRef<Carrier> taken);
  void emit(scf::ForOp op);
  void emit(scf::WhileOp op);
  void emit(scf::IfOp op);
  void emit(arith::SelectOp op);

  // Spins.cpp
  void returnIfStopped();
  llvm::AllocaInst *beginSpins(scf::WhileOp loop);
  void spin(llvm::AllocaInst *spins);
  void endSpins();
  void noteChange(Reg before, Reg after);
  void noteWrites(Operation *op);

  // Structured.cpp
  Regs runBody(linalg::LinalgOp op, ArrayRef<Reg> arguments, const Lanes &iteration);
  SmallVector<View> bindOutputs(linalg::LinalgOp op);
  void emit(linalg::LinalgOp op);

  // Reduce.cpp
  Reg reduceRow(linalg::ReduceOp op, Regs position, unsigned dim);
  Reg foldRow(Value input, Regs position, unsigned dim, function_ref<Reg(Reg, Reg)> combine);
  Regs reduceInOrder(linalg::ReduceOp op, const Lanes &lanes);
  void emit(linalg::ReduceOp op);

  // Dot.cpp
  void emitDot(linalg::LinalgOp op);

  CodeBuilder code;
  llvm::Function *program;
  FusionPlan plan;
  Scratch scratch;
  /// The innermost op that is being emitted.
  Operation *current = nullptr;
  DenseMap<Value, Reg> scalars;
  DenseMap<Value, View> views;
  DenseMap<Value, Tile> tiles;
  /// The position of each linalg op whose body is being emitted as scalar code.
  DenseMap<Operation *, Regs> iterations;
  Regs gridSizes, programIds;
  /// The loops around the current op that may be waiting for another program.
  SmallVector<scf::WhileOp> spinningLoops;
  /// Whether the program has done more than spin since it last yielded. Null if it has no such loop.
  llvm::AllocaInst *progressed = nullptr;
  std::vector<FailureSite> sites;
};

inline ArrayRef<int64_t> shapeOf(Value value) { return cast<ShapedType>(value.getType()).getShape(); }

} // namespace mlir::tle::cpu

#endif // TLE_CPU_EMITTER_H
