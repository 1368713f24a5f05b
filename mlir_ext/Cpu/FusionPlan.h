// Decides which tensors exist in memory, and when that memory is needed.
//
// A *fused* tensor is never stored: its elements are computed inside the loops of the ops that read it. Every other
// tensor is a tile in memory.
#ifndef TLE_CPU_FUSIONPLAN_H
#define TLE_CPU_FUSIONPLAN_H

#include "Analysis/Timeline.h"

namespace mlir::tle::cpu {

/// Whether the body of a linalg op can work on vectors.
bool hasElementwiseBody(linalg::LinalgOp op);

/// Whether any element of the result of `op` can be computed on its own, from elements of its operands.
bool isPointwise(Operation *op);

/// Whether `op` only gives its first operand another shape.
bool isReshape(Operation *op);

/// Whether a reshape merely adds or drops dimensions of size 1. Any other needs its operand in dense storage.
bool keepsIndices(Operation *reshape);

/// Whether a pointwise op needs the elements of `operand`; it does not for the `outs` that it merely overwrites.
bool readsElements(OpOperand &operand);

/// Whether each element of a pointwise op's result reads just the same element of `operand`.
bool isAligned(OpOperand &operand);

class FusionPlan {
public:
  explicit FusionPlan(func::FuncOp function);

  const Timeline timeline;

  bool isFused(Value tensor) const { return tensors.find(tensor)->second.fused; }
  bool isReshaped(Value tensor) const { return tensors.find(tensor)->second.reshaped; }

  /// The last moment at which `tensor` is read, directly or through fused tensors.
  Moment lastRead(Value tensor) const;
  /// The last moment at which `allocation` is used, directly or through a tensor that shares its storage.
  Moment lastUse(Value allocation) const;

  /// Whether nothing reads `tensor` once `op` has started, other than `op` itself and, with `inside`, its regions.
  bool diesAt(Value tensor, Operation *op, bool inside = false) const;

  /// Whether `tensor` can be read from `memref` for as long as it is needed, given that the two agree after `op`.
  /// If a store is the last to read it, that store must look out for overlap itself.
  bool canShare(Value tensor, Value memref, Operation *op) const;

  /// If `copy` loads a tile that can be read straight from global memory instead, that tile.
  Value borrower(memref::CopyOp copy) const;

private:
  struct Usage {
    /// The ops whose loops read the tensor.
    llvm::SmallSetVector<Operation *, 2> readers;
    /// Stands for the one loop and the one indexing by which every element is read at most once; null if there is none.
    const void *context = nullptr;
    /// The longest chain of fused tensors from this one to a reader.
    unsigned depth = 0;
    bool fused = false;
    bool reshaped = false;
  };

  void plan(Block &block);
  void plan(Value tensor);
  const Usage *fusedUsage(Operation *op) const;
  const void *contextOf(OpOperand &use) const;

  DenseMap<Value, Usage> tensors;
};

} // namespace mlir::tle::cpu

#endif // TLE_CPU_FUSIONPLAN_H
