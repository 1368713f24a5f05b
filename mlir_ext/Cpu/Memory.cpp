// Memrefs, and the ops that move values between them and tensors.
#include "Cpu/Elementwise.h"
#include "Cpu/Emitter.h"
#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {

/// An output of this size, with the inputs that it comes from, would not stay in the last cache anyway.
constexpr int64_t kStreamedOutputBytes = 16 << 20;
constexpr int64_t kStreamedRowBytes = 1 << 10;

/// The view that stands for a pointer, whose extent is unknown.
View Emitter::globalAt(Type element, Reg address) {
  return View::dense(code, element, address, std::numeric_limits<int64_t>::max());
}

View Emitter::slice(const View &view, OffsetSizeAndStrideOpInterface op, ArrayRef<Reg> offsets,
                    const llvm::SmallBitVector &dropped) {
  return view.slice(code, offsets, scalarsOf(op.getMixedSizes()), scalarsOf(op.getMixedStrides()), dropped);
}

/// Records the current op in the scratch header, where the runtime finds it if the access faults.
void Emitter::noteAccess(Value memref) {
  if (allocationOf(memref))
    return;
  Reg site = code.getInt32(addSite("access", "", current->getLoc()));
  code.CreateStore(site, program->getArg(kScratchArgument), /*isVolatile=*/true);
}

void Emitter::emitAllocation(Value memref) {
  auto type = cast<MemRefType>(memref.getType());
  if (!type.hasStaticShape() || !type.getLayout().isIdentity())
    throw Unsupported{current, "an allocation with a run-time size or a layout"};
  for (Operation *user : usersThroughViews(memref))
    if (isa<scf::SCFDialect>(user->getDialect()) || isa<arith::SelectOp, memref::ExtractAlignedPointerAsIndexOp>(user))
      throw Unsupported{user, "a buffer that is carried by control flow"};
  Tile tile = newTile(memref);
  tile.slot->until = std::max(tile.slot->until, plan.lastUse(memref));
  bindView(memref, tile.view);
}

void Emitter::emit(memref::ReinterpretCastOp op) {
  View source = viewFor(op.getSource());
  Reg data = globalAt(source.element, source.base).address(code, scalarsOf(op.getMixedOffsets()));
  bindView(op, {source.element, source.base, data, scalarsOf(op.getMixedSizes()), scalarsOf(op.getMixedStrides())});
}

void Emitter::emit(memref::LoadOp op) {
  noteAccess(op.getMemRef());
  Reg address = viewFor(op.getMemRef()).address(code, scalarsOf(op.getIndices()));
  // A program may spin on a flag that another one sets.
  bool isVolatile = !allocationOf(op.getMemRef());
  Reg value = code.CreateAlignedLoad(memoryType(code, op.getType()), address, llvm::Align(1), isVolatile);
  scalars[op] = op.getType().isInteger(1) ? code.CreateIsNotNull(value) : value;
}

void Emitter::emit(memref::StoreOp op) {
  noteAccess(op.getMemRef());
  viewFor(op.getMemRef()).store(code, {scalarsOf(op.getIndices())}, scalars[op.getValue()]);
}

void Emitter::emit(memref::CopyOp op) {
  View source = viewFor(op.getSource()), target = viewFor(op.getTarget());
  noteAccess(allocationOf(op.getSource()) ? op.getTarget() : op.getSource());
  Value tile = plan.borrower(op);
  if (!tile)
    return source.copyTo(code, target);

  // A full tile is read where it is. Touching it now blames a wild pointer on this load rather than on a later op.
  Reg full = source.isFullTile(code, shapeOf(tile));
  code.branch(
      full, [&] { code.CreateLoad(code.getInt8Ty(), source.data, /*isVolatile=*/true); },
      [&] { source.copyTo(code, target); });
  bindTile(tile, {source.orElse(code, full, viewFor(allocationOf(op.getTarget()))), nullptr, op.getSource()});
}

/// Replaces an element with what `update` makes of it, and returns the old value.
Reg Emitter::updateAtomically(Value memref, ValueRange indices, function_ref<Reg(Reg)> update) {
  noteAccess(memref);
  Type element = getElementTypeOrSelf(memref);
  llvm::Type *bits = code.getIntNTy(8 * bytesOf(element)), *type = registerType(code, element);
  Reg address = viewFor(memref).address(code, scalarsOf(indices));
  llvm::AllocaInst *seen = code.variable(code.CreateLoad(bits, address, /*isVolatile=*/true));

  llvm::BasicBlock *attempt = code.newBlock(), *done = code.newBlock();
  code.CreateBr(attempt);
  code.SetInsertPoint(attempt);
  Reg expected = code.read(seen), old = code.CreateTruncOrBitCast(expected, type);
  constexpr auto ordering = llvm::AtomicOrdering::SequentiallyConsistent;
  Reg desired = code.CreateZExtOrBitCast(update(old), bits);
  Reg outcome = code.CreateAtomicCmpXchg(address, expected, desired, llvm::MaybeAlign(), ordering, ordering);
  code.CreateStore(code.CreateExtractValue(outcome, 0), seen);
  code.CreateCondBr(code.CreateExtractValue(outcome, 1), done, attempt);
  code.SetInsertPoint(done);
  noteChange(expected, desired);
  return old;
}

void Emitter::emit(memref::AtomicRMWOp op) {
  Reg operand = scalars[op.getValue()];
  Reg old = updateAtomically(op.getMemref(), op.getIndices(),
                             [&](Reg old) { return applyAtomicKind(code, op.getKind(), op.getType(), old, operand); });
  scalars[op] = old;
}

void Emitter::emit(memref::GenericAtomicRMWOp op) {
  Reg old = updateAtomically(op.getMemref(), op.getIndices(), [&](Reg old) {
    scalars[op.getCurrentValue()] = old;
    emitBlock(*op.getBody());
    return scalars[op.getBody()->getTerminator()->getOperand(0)];
  });
  scalars[op] = old;
}

void Emitter::emit(bufferization::ToTensorOp op) {
  if (tiles.contains(op)) // borrowed
    return;
  Value memref = op.getMemref();
  View view = viewFor(memref);
  bool isDense = view.strides == View::dense(code, view.element, view.data, shapeOf(op)).strides;
  noteAccess(memref);
  if ((isDense || !plan.isReshaped(op)) && plan.canShare(op, memref, op))
    return bindTile(op, {view, nullptr, memref});
  Tile snapshot = newTile(op);
  view.copyTo(code, snapshot.view);
  bindTile(op, snapshot);
}

/// Whether `tensor` can be computed straight into `memref`, without overwriting anything that it has yet to read.
Reg Emitter::isClearOf(Value tensor, Value memref) {
  const View &target = viewFor(memref);
  Reg clear = code.getTrue();
  for (auto [leaf, aligned] : leavesOf(tensor)) {
    const Tile &tile = tiles[leaf];
    if (!tile.shared || !mayOverlap(tile.shared, memref))
      continue;
    bool isSameBuffer = tile.shared == memref && allocationOf(memref);
    if (!aligned || !isSameBuffer)
      clear = code.both(clear, code.CreateNot(tile.view.overlaps(code, target)));
  }
  return clear;
}

/// Whether the current store, of a full tile, should bypass the caches, which spares reading the old contents. Such
/// stores are not ordered with later ones, so only a program's last op qualifies; the runtime fences after it.
Reg Emitter::shouldStream(const View &target, Value tensor) {
  ArrayRef<int64_t> shape = shapeOf(tensor);
  int64_t bytes = shape.size() == 1 && !target.element.isInteger(1) ? shape[0] * bytesOf(target.element) : 0;
  if (!code.processor.favorsStreaming || !isa<func::ReturnOp>(current->getNextNode()) || bytes < kStreamedRowBytes ||
      bytes % kStreamAlignment)
    return code.getFalse();
  Reg total = code.index(bytes);
  for (Reg size : gridSizes)
    total = code.CreateMul(total, code.CreateZExt(size, code.getInt64Ty()));
  Reg misalignment = code.CreateAnd(code.CreatePtrToInt(target.data, code.getInt64Ty()), kStreamAlignment - 1);
  return code.CreateAnd(code.CreateICmpUGE(total, code.index(kStreamedOutputBytes)), code.CreateIsNull(misalignment));
}

void Emitter::emit(bufferization::MaterializeInDestinationOp op) {
  if (op.getResult())
    return bindTile(op.getResult(), writableCopy(op.getSource(), {}));
  View target = viewFor(op.getDest());
  noteAccess(op.getDest());

  // A masked store writes a slice of run-time size, which is usually the whole tensor.
  Value whole = op.getSource();
  tensor::ExtractSliceOp part;
  if (ShapedType::isDynamicShape(shapeOf(whole))) {
    part = whole.getDefiningOp<tensor::ExtractSliceOp>();
    whole = part.getSource();
  }
  Reg direct = code.getFalse();
  if (!part || (part.hasUnitStride() && part.getDroppedDims().none()))
    direct = target.isFullTile(code, shapeOf(whole));

  View staging = newTile(whole).view;
  direct = code.both(direct, isClearOf(whole, op.getDest()));
  View written = target.orElse(code, direct, staging);
  code.branch(
      code.both(direct, shouldStream(target, whole)),
      [&] {
        forEachVector(whole, kStreamAlignment / bytesOf(target.element),
                      [&](const Lanes &lanes, Reg vector) { written.stream(code, lanes, vector); });
      },
      [&] { fill(written, whole); });
  code.branch(code.CreateNot(direct), [&] {
    View source = part ? slice(staging, part, clampedOffsets(part, whole), part.getDroppedDims()) : staging;
    source.copyTo(code, target);
  });
}

} // namespace mlir::tle::cpu
