#include "Analysis/Timeline.h"

#include "Dialect/Tle.h"

using namespace mlir;
using namespace mlir::tle;

namespace {

Value underlying(Value memref) {
  while (auto view = memref.getDefiningOp<ViewLikeOpInterface>())
    memref = view.getViewSource();
  return memref;
}

/// Whether two windows on one buffer are apart in some dimension, as far as constant offsets show.
bool areApart(SubviewOp first, SubviewOp second) {
  if (!first || !second || first.getSource() != second.getSource())
    return false;
  auto endsBefore = [](SubviewOp low, SubviewOp high, unsigned dim) {
    std::optional<int64_t> lowStart = getConstantIntValue(low.getOffsets()[dim]);
    std::optional<int64_t> highStart = getConstantIntValue(high.getOffsets()[dim]);
    if (!lowStart || !highStart)
      return false;
    int64_t span = low.getSource().getType().getDimSize(dim) - low.getMaxOffset(dim);
    return std::max<int64_t>(*lowStart, 0) + span <= std::min(*highStart, high.getMaxOffset(dim));
  };
  return llvm::any_of(llvm::seq<unsigned>(first.getOffsets().size()),
                      [&](unsigned dim) { return endsBefore(first, second, dim) || endsBefore(second, first, dim); });
}

} // namespace

Value tle::allocationOf(Value memref) {
  Value root = underlying(memref);
  return isa_and_present<AllocOp, memref::AllocOp, memref::AllocaOp>(root.getDefiningOp()) ? root : Value();
}

SmallVector<Operation *> tle::usersThroughViews(Value memref) {
  SmallVector<Operation *> users;
  for (Operation *user : memref.getUsers()) {
    if (isa<ViewLikeOpInterface>(user))
      users.append(usersThroughViews(user->getResult(0)));
    else
      users.push_back(user);
  }
  return users;
}

bool tle::mayOverlap(Value first, Value second) {
  Value firstAllocation = allocationOf(first), secondAllocation = allocationOf(second);
  if (firstAllocation && secondAllocation)
    return firstAllocation == secondAllocation &&
           !areApart(first.getDefiningOp<SubviewOp>(), second.getDefiningOp<SubviewOp>());
  // A buffer of unknown origin may be any buffer of its space, and global memory may be any global memory.
  if (isBuffer(first.getType()) || isBuffer(second.getType()))
    return cast<BaseMemRefType>(first.getType()).getMemorySpace() ==
           cast<BaseMemRefType>(second.getType()).getMemorySpace();
  return !firstAllocation && !secondAllocation;
}

Timeline::Timeline(Operation *root) {
  Moment now = 0;
  root->walk([&](Operation *op, const WalkStage &stage) {
    ++now;
    if (stage.isBeforeAllRegions())
      spans[op].first = now;
    if (stage.isAfterAllRegions()) {
      spans[op].second = now;
      recordWrites(op, now);
    }
  });
}

void Timeline::recordWrites(Operation *op, Moment moment) {
  if (op->hasTrait<OpTrait::HasRecursiveMemoryEffects>() && !isa<MemoryEffectOpInterface>(op))
    return;
  auto effects = dyn_cast<MemoryEffectOpInterface>(op);
  for (Value operand : op->getOperands())
    if (isa<BaseMemRefType>(operand.getType()) && (!effects || effects.getEffectOnValue<MemoryEffects::Write>(operand)))
      writes.push_back({moment, operand});
}

Operation *Timeline::repeater(Value value, Operation *reader) {
  Operation *outermost = nullptr;
  for (Operation *op = reader; op->getParentRegion() != value.getParentRegion();) {
    op = op->getParentOp();
    if (!isa<scf::IfOp>(op))
      outermost = op;
  }
  return outermost;
}

Moment Timeline::neededUntil(Value value, Operation *reader) const {
  if (Operation *loop = repeater(value, reader))
    return end(loop);
  return isa<LoopLikeOpInterface>(reader) ? begin(reader) : end(reader);
}

bool Timeline::mayWrite(Value memref, Moment after, Moment until) const {
  auto write = llvm::partition_point(writes, [&](const Write &write) { return write.moment <= after; });
  for (; write != writes.end() && write->moment <= until; ++write)
    if (mayOverlap(write->memref, memref))
      return true;
  return false;
}
