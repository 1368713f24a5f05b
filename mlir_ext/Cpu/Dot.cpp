// Matrix products. The right operand is packed into panels a few registers wide, and each block of the result stays in
// registers while a panel streams past.
#include "Cpu/Emitter.h"
#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {
namespace {

constexpr int64_t kBlockRows = 6;

/// Adds the product of `lhs` and the packed `rhs` to `result`. All three have one element type and no batch.
class Multiplier {
public:
  Multiplier(CodeBuilder &code, View lhs, View rhs, View result, unsigned lanes)
      : code(code), lhs(std::move(lhs)), rhs(std::move(rhs)), result(std::move(result)), lanes(lanes) {}

  void run() {
    int64_t rows = *constantOf(result.sizes[0]), columns = *constantOf(result.sizes[1]);
    int64_t panelWidth = *constantOf(rhs.sizes[2]);
    inBlocks(columns, panelWidth, [&](Reg panel, int64_t width) {
      // Narrow blocks have registers to spare, and need more rows to keep the multipliers busy.
      int64_t blockRows = width <= lanes ? 8 : kBlockRows;
      inBlocks(rows, blockRows, [&](Reg block, int64_t height) {
        multiplyBlock(code.CreateMul(block, code.index(blockRows)), height, panel, width);
      });
    });
  }

private:
  /// Calls `body` with the number and the size of each block; the last may be smaller.
  void inBlocks(int64_t total, int64_t size, function_ref<void(Reg, int64_t)> body) {
    code.repeat(code.index(total / size), [&](Reg block) { body(block, size); });
    if (total % size)
      body(code.index(total / size), total % size);
  }

  Reg multiplyAdd(Reg a, Reg b, Reg sum) {
    if (a->getType()->isIntOrIntVectorTy())
      return code.CreateAdd(code.CreateMul(a, b), sum);
    return code.CreateIntrinsic(llvm::Intrinsic::fmuladd, {a->getType()}, {a, b, sum});
  }

  void multiplyBlock(Reg firstRow, int64_t height, Reg panel, int64_t width) {
    Regs rows = llvm::map_to_vector<4>(llvm::seq(height),
                                       [&](int64_t row) { return code.CreateAdd(firstRow, code.index(row)); });
    Reg firstColumn = code.CreateMul(panel, rhs.sizes[2]);
    auto resultLanes = [&](Reg row) { return Lanes::along({row, firstColumn}, 1, width); };

    auto sums = llvm::map_to_vector(rows, [&](Reg row) { return code.variable(result.load(code, resultLanes(row))); });
    // The processor does not foresee the jump to the next block's rows.
    for (Reg row : rows)
      code.prefetch(result.address(code, {code.CreateAdd(row, code.index(height)), firstColumn}));
    code.repeat(lhs.sizes[1], [&](Reg depth) {
      Reg right = rhs.load(code, Lanes::along({panel, depth, code.index(0)}, 2, width));
      for (auto [row, sum] : llvm::zip(rows, sums)) {
        Reg left = code.spread(lhs.load(code, {{row, depth}}), width);
        code.CreateStore(multiplyAdd(left, right, code.read(sum)), sum);
      }
    });
    for (auto [row, sum] : llvm::zip(rows, sums))
      result.store(code, resultLanes(row), code.read(sum));
  }

  CodeBuilder &code;
  View lhs, rhs, result;
  int64_t lanes;
};

/// Converts as linalg.matmul does, which treats integers as signed.
Reg convert(CodeBuilder &code, Reg value, Type from, Type to) {
  llvm::Type *type = value->getType()->getWithNewType(registerType(code, to));
  return isa<FloatType>(from) ? roundTo(code, widen(code, value, from), to) : code.CreateSExtOrTrunc(value, type);
}

/// The matrix or the packed matrix at the position `batch` in the leading dimensions.
View matrixAt(CodeBuilder &code, View view, ArrayRef<Reg> batch) {
  view.data = view.address(code, batch);
  view.sizes.erase(view.sizes.begin(), view.sizes.begin() + batch.size());
  view.strides.erase(view.strides.begin(), view.strides.begin() + batch.size());
  return view;
}

} // namespace

void Emitter::emitDot(linalg::LinalgOp op) {
  Value lhs = op->getOperand(0), rhs = op->getOperand(1), result = op->getResult(0);
  Type element = getElementTypeOrSelf(result);
  for (Value operand : {lhs, rhs})
    if (isa<FloatType>(getElementTypeOrSelf(operand)) != isa<FloatType>(element))
      throw Unsupported{op, "a matrix product that mixes integers and floats"};
  Type sumType = isNarrowFloat(element) ? Float32Type::get(op.getContext()) : element;
  unsigned lanes = code.processor.lanes * 4 / std::max<int64_t>(bytesOf(sumType), 4);
  // The sums of a block take three quarters of the registers.
  int64_t panelWidth = lanes * code.processor.vectorRegisters / 8;
  ArrayRef<int64_t> batch = shapeOf(result).drop_back(2);

  auto converted = [&](Value tensor) {
    View view = newTile(sumType, shapeOf(tensor)).view;
    forEachVector(tensor, 2 * lanes, [&](const Lanes &at, Reg vector) {
      view.store(code, at, convert(code, vector, getElementTypeOrSelf(tensor), sumType));
    });
    return view;
  };

  // Rows of global memory are often a power of two apart, which defeats the cache: those are copied too.
  Tile stored = tiles.lookup(lhs);
  bool isReady = stored.view.element == sumType && (!stored.shared || allocationOf(stored.shared));
  View left = isReady ? stored.view : converted(lhs);

  int64_t depth = shapeOf(lhs).back(), columns = shapeOf(rhs).back();
  SmallVector<int64_t> packedShape(batch);
  packedShape.append({llvm::divideCeilSigned(columns, panelWidth), depth, std::min(panelWidth, columns)});
  View panels = newTile(sumType, packedShape).view;
  forEachVector(rhs, panelWidth, [&](Lanes at, Reg vector) {
    Reg column = at.position.pop_back_val(), row = at.position.pop_back_val(), width = code.index(panelWidth);
    at.position.append({code.CreateUDiv(column, width), row, code.CreateURem(column, width)});
    for (Lanes::Axis &axis : at.axes)
      *axis.dim += *axis.dim >= batch.size();
    panels.store(code, at, convert(code, vector, getElementTypeOrSelf(rhs), sumType));
  });

  View sums = sumType == element ? bindOutputs(op).front() : converted(op->getOperand(2));
  code.forEachPosition(code.indices(batch), [&](Regs at) {
    Multiplier(code, matrixAt(code, left, at), matrixAt(code, panels, at), matrixAt(code, sums, at), lanes).run();
  });
  if (sumType == element)
    return;
  Tile rounded = newTile(result);
  forEachLanes(code, shapeOf(result), 2 * lanes,
               [&](const Lanes &at) { rounded.view.store(code, at, roundTo(code, sums.load(code, at), element)); });
  bindTile(result, rounded);
}

} // namespace mlir::tle::cpu
