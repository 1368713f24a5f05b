#include "Cpu/FusionPlan.h"

#include "Cpu/Elementwise.h"

namespace mlir::tle::cpu {
namespace {

/// Longer chains are cut, which bounds our recursion and keeps LLVM's time linear in the length of the kernel.
constexpr unsigned kMaxFusedDepth = 48;

bool isPointwiseLinalg(linalg::LinalgOp op) {
  auto isProjection = [](AffineMap map) { return map.isProjectedPermutation(/*allowZeroInResults=*/true); };
  return op->getNumResults() == 1 && op.hasPureTensorSemantics() && op.getNumReductionLoops() == 0 &&
         llvm::all_of(op.getIndexingMapsArray(), isProjection) && op.getIndexingMapsArray().back().isPermutation() &&
         hasElementwiseBody(op);
}

/// Whether a pointwise op is so cheap that repeating it costs less than storing its result.
bool isFree(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return llvm::all_of(structured.getBlock()->without_terminator(),
                        llvm::IsaPred<linalg::IndexOp, arith::IndexCastOp>);
  auto isUniform = [](Value operand) {
    return isa_and_present<linalg::FillOp, tensor::SplatOp>(operand.getDefiningOp());
  };
  return !isElementwise(op) || (isa<CastOpInterface>(op) && isUniform(op->getOperand(0)));
}

/// Whether the user of `use` may read an element of it more than once.
bool rereads(OpOperand &use) {
  auto structured = dyn_cast<linalg::LinalgOp>(use.getOwner());
  if (!structured || isa<linalg::MatmulOp, linalg::BatchMatmulOp>(structured) || structured.isDpsInit(&use))
    return false;
  return structured.hasDynamicShape() || cast<ShapedType>(use.get().getType()).getNumElements() !=
                                             ShapedType::getNumElements(structured.getStaticLoopRanges());
}

bool areExclusive(Operation *first, Operation *second) {
  for (Region *region = first->getParentRegion(); region; region = region->getParentRegion()) {
    Operation *parent = region->getParentOp();
    if (parent->isProperAncestor(second))
      return isa<scf::IfOp>(parent) && !region->findAncestorOpInRegion(*second);
  }
  return false;
}

/// The allocation that `memref` is, or that it is an unstrided window on, of the same rank.
memref::AllocOp windowedAllocation(Value memref) {
  auto window = memref.getDefiningOp<memref::SubViewOp>();
  if (window && window.hasUnitStride() && window.getDroppedDims().none())
    memref = window.getSource();
  return memref.getDefiningOp<memref::AllocOp>();
}

} // namespace

bool hasElementwiseBody(linalg::LinalgOp op) {
  return llvm::all_of(op.getBlock()->without_terminator(), [](Operation &inner) {
    return llvm::none_of(inner.getResultTypes(), llvm::IsaPred<ShapedType>) &&
           (isElementwise(&inner) || isa<arith::ConstantOp, linalg::IndexOp>(inner));
  });
}

bool isPointwise(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return isPointwiseLinalg(structured);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<SplatElementsAttr>(constant.getValue());
  if (auto blank = dyn_cast<bufferization::AllocTensorOp>(op))
    return !blank.getCopy();
  return isElementwise(op) || isReshape(op) || isa<tensor::EmptyOp, tensor::SplatOp, tensor::ExtractSliceOp>(op);
}

bool isReshape(Operation *op) {
  return isa<tensor::ReshapeOp, tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::CastOp>(op);
}

bool keepsIndices(Operation *reshape) {
  auto significant = [](Value tensor) {
    return llvm::make_filter_range(cast<ShapedType>(tensor.getType()).getShape(),
                                   [](int64_t size) { return size != 1; });
  };
  return llvm::equal(significant(reshape->getOperand(0)), significant(reshape->getResult(0)));
}

bool readsElements(OpOperand &operand) {
  if (!isa<TensorType>(operand.get().getType()))
    return false;
  auto structured = dyn_cast<linalg::LinalgOp>(operand.getOwner());
  if (!structured || !structured.isDpsInit(&operand))
    return true;
  return !isa<linalg::MapOp>(structured) && structured.payloadUsesValueFromOperand(&operand);
}

bool isAligned(OpOperand &operand) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(operand.getOwner()))
    return structured.getMatchingIndexingMap(&operand) == structured.getIndexingMapsArray().back();
  return isElementwise(operand.getOwner());
}

FusionPlan::FusionPlan(func::FuncOp function) : timeline(function) { plan(function.front()); }

/// Users come before definitions.
void FusionPlan::plan(Block &block) {
  for (Operation &op : llvm::reverse(block)) {
    for (Value result : op.getResults())
      plan(result);
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        plan(inner);
  }
  for (Value argument : block.getArguments())
    plan(argument);
}

void FusionPlan::plan(Value tensor) {
  auto type = dyn_cast<TensorType>(tensor.getType());
  if (!type)
    return;
  Usage usage;
  llvm::SmallPtrSet<const void *, 2> contexts;
  for (OpOperand &use : tensor.getUses()) {
    Operation *user = use.getOwner();
    const Usage *fused = fusedUsage(user);
    if ((fused && fused->readers.empty()) || (isPointwise(user) && !readsElements(use)))
      continue;
    if (fused) {
      usage.readers.insert(fused->readers.begin(), fused->readers.end());
      usage.depth = std::max(usage.depth, fused->depth + 1);
    } else {
      usage.readers.insert(user);
    }
    usage.reshaped |= isReshape(user) && use.getOperandNumber() == 0 && !keepsIndices(user);
    contexts.insert(contextOf(use));
  }
  if (contexts.size() == 1)
    usage.context = *contexts.begin();

  if (Operation *op = tensor.getDefiningOp(); op && op->getNumResults() == 1 && isPointwise(op)) {
    bool cheap = contexts.empty() || usage.context || isFree(op);
    usage.fused = !type.hasStaticShape() || (cheap && !usage.reshaped && usage.depth < kMaxFusedDepth);
  }
  tensors[tensor] = std::move(usage);
}

/// The usage of the result of `op`, if that is fused.
const FusionPlan::Usage *FusionPlan::fusedUsage(Operation *op) const {
  auto found = op->getNumResults() == 1 ? tensors.find(op->getResult(0)) : tensors.end();
  return found != tensors.end() && found->second.fused ? &found->second : nullptr;
}

const void *FusionPlan::contextOf(OpOperand &use) const {
  Operation *user = use.getOwner();
  if (Timeline::repeater(use.get(), user) || rereads(use))
    return nullptr;
  const Usage *fused = fusedUsage(user);
  if (fused && !fused->context)
    return nullptr;
  if (!isPointwise(user) || !isAligned(use))
    return &use;
  return fused ? fused->context : user;
}

Moment FusionPlan::lastRead(Value tensor) const {
  Moment last = 0;
  for (Operation *reader : tensors.find(tensor)->second.readers)
    last = std::max(last, timeline.neededUntil(tensor, reader));
  return last;
}

Moment FusionPlan::lastUse(Value allocation) const {
  Moment last = 0;
  for (Operation *user : usersThroughViews(allocation)) {
    last = std::max(last, timeline.neededUntil(allocation, user));
    if (auto toTensor = dyn_cast<bufferization::ToTensorOp>(user))
      last = std::max(last, lastRead(toTensor));
  }
  return last;
}

bool FusionPlan::diesAt(Value tensor, Operation *op, bool inside) const {
  return !Timeline::repeater(tensor, op) && llvm::all_of(tensors.find(tensor)->second.readers, [&](Operation *reader) {
    return reader == op || timeline.neededUntil(tensor, reader) < timeline.begin(op) ||
           (op->isAncestor(reader) ? inside : areExclusive(op, reader));
  });
}

bool FusionPlan::canShare(Value tensor, Value memref, Operation *op) const {
  Moment until = 0;
  for (Operation *reader : tensors.find(tensor)->second.readers)
    until =
        std::max(until, timeline.neededUntil(tensor, reader) - isa<bufferization::MaterializeInDestinationOp>(reader));
  return !timeline.mayWrite(memref, timeline.end(op), until);
}

Value FusionPlan::borrower(memref::CopyOp copy) const {
  memref::AllocOp alloc = windowedAllocation(copy.getTarget());
  if (!alloc || alloc->getBlock() != copy->getBlock() || allocationOf(copy.getSource()))
    return {};
  SmallVector<Operation *> later = usersThroughViews(alloc);
  llvm::erase_if(later, [&](Operation *user) { return timeline.end(user) <= timeline.end(copy); });
  auto toTensor = later.size() == 1 ? dyn_cast<bufferization::ToTensorOp>(later.front()) : nullptr;
  if (!toTensor || toTensor.getMemref() != alloc.getResult() || toTensor->getBlock() != copy->getBlock())
    return {};
  // A tile that a loop reads again and again is better off in dense scratch memory.
  Value tile = toTensor.getResult();
  auto isRepeated = [&](Operation *reader) { return Timeline::repeater(tile, reader) != nullptr; };
  if (isReshaped(tile) || llvm::any_of(tensors.find(tile)->second.readers, isRepeated))
    return {};
  return canShare(tile, copy.getSource(), copy) ? tile : Value();
}

} // namespace mlir::tle::cpu
