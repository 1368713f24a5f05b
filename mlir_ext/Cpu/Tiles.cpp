// Storage for tensors, and the ops that update a tensor.
#include "Cpu/Emitter.h"
#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {

/// A tile that lasts as long as the current op, or longer once it is bound.
Emitter::Tile Emitter::newTile(Type element, ArrayRef<int64_t> shape) {
  Slot *slot = scratch.allocate(ShapedType::getNumElements(shape) * bytesOf(element), plan.timeline.end(current));
  Reg data = code.CreateConstGEP1_64(code.getInt8Ty(), program->getArg(kScratchArgument), slot->offset);
  return {View::dense(code, element, data, shape), slot};
}

Emitter::Tile Emitter::newTile(Value like) { return newTile(getElementTypeOrSelf(like), shapeOf(like)); }

void Emitter::bindTile(Value tensor, const Tile &tile) {
  if (tile.slot)
    tile.slot->until = std::max(tile.slot->until, plan.lastRead(tensor));
  tiles[tensor] = tile;
}

Emitter::Leaves Emitter::leavesOf(ValueRange tensors) {
  llvm::SmallSetVector<std::pair<Value, unsigned>, 8> reached;
  for (Value tensor : tensors)
    if (isa<TensorType>(tensor.getType()))
      reached.insert({tensor, true});

  Leaves leaves;
  for (size_t next = 0; next < reached.size(); ++next) {
    auto [tensor, aligned] = reached[next];
    if (tiles.contains(tensor)) {
      leaves.insert({tensor, true}).first->second &= aligned;
      continue;
    }
    for (OpOperand &operand : tensor.getDefiningOp()->getOpOperands())
      if (readsElements(operand))
        reached.insert({operand.get(), aligned && isAligned(operand)});
  }
  return leaves;
}

void Emitter::fill(const View &target, Value tensor) {
  auto tile = tiles.find(tensor);
  bool isThere = tile != tiles.end() && tile->second.view.data == target.data;
  if (isThere || tensor.getDefiningOp<tensor::EmptyOp>())
    return;
  // Two registers at a time give the processor independent work.
  forEachVector(tensor, 2 * code.processor.lanes,
                [&](const Lanes &lanes, Reg vector) { target.store(code, lanes, vector); });
}

/// A tile with the value of `tensor` that the current op may overwrite, while it still has `others` to read.
Emitter::Tile Emitter::writableCopy(Value tensor, ValueRange others) {
  Leaves leaves = leavesOf(tensor), needed = leavesOf(others);
  auto *reusable = llvm::find_if(leaves, [&](auto entry) {
    auto [leaf, aligned] = entry;
    return aligned && tiles[leaf].slot && leaf.getType() == tensor.getType() && !needed.contains(leaf) &&
           plan.diesAt(leaf, current);
  });
  Tile tile = reusable != leaves.end() ? tiles[reusable->first] : newTile(tensor);
  tile.slot->until = std::max(tile.slot->until, plan.timeline.end(current));
  fill(tile.view, tensor);
  return tile;
}

Emitter::Tile Emitter::writableCopy(OpOperand &operand) {
  SmallVector<Value> others(operand.getOwner()->getOperands());
  others.erase(others.begin() + operand.getOperandNumber());
  return writableCopy(operand.get(), others);
}

/// The elements of `tensor` in memory, for the current op to read. The tensor may be a slice of run-time size.
View Emitter::viewOf(Value tensor) {
  if (auto tile = tiles.find(tensor); tile != tiles.end())
    return tile->second.view;
  if (ShapedType::isDynamicShape(shapeOf(tensor))) {
    auto part = tensor.getDefiningOp<tensor::ExtractSliceOp>();
    return slice(viewOf(part.getSource()), part, clampedOffsets(part, part.getSource()), part.getDroppedDims());
  }
  View view = newTile(tensor).view;
  fill(view, tensor);
  return view;
}

Regs Emitter::clampedPosition(Value tensor, ValueRange indices) {
  Regs position = scalarsOf(indices);
  for (auto [index, size] : llvm::zip(position, shapeOf(tensor)))
    index = code.clamp(index, code.index(size - 1));
  return position;
}

void Emitter::emit(tensor::InsertOp op) {
  Tile tile = writableCopy(op.getDestMutable());
  tile.view.store(code, {clampedPosition(op.getDest(), op.getIndices())}, scalars[op.getScalar()]);
  bindTile(op, tile);
}

void Emitter::emit(tensor::InsertSliceOp op) {
  Tile tile = writableCopy(op.getDestMutable());
  View target = slice(tile.view, op, clampedOffsets(op, op.getDest()), op.getDroppedDims());
  if (op.getSourceType().hasStaticShape())
    fill(target, op.getSource());
  else
    viewOf(op.getSource()).copyTo(code, target);
  bindTile(op, tile);
}

void Emitter::emit(tensor::FromElementsOp op) {
  Tile tile = newTile(op);
  View flat = View::dense(code, tile.view.element, tile.view.data, op.getType().getNumElements());
  for (auto [index, element] : llvm::enumerate(scalarsOf(op.getElements())))
    flat.store(code, {{code.index(index)}}, element);
  bindTile(op, tile);
}

void Emitter::emit(tensor::ConcatOp op) {
  Tile tile = newTile(op);
  View rest = tile.view;
  for (Value input : op.getInputs()) {
    fill(rest, input);
    Regs next(rest.sizes.size(), code.index(0));
    next[op.getDim()] = code.index(shapeOf(input)[op.getDim()]);
    rest.data = rest.address(code, next);
  }
  bindTile(op, tile);
}

} // namespace mlir::tle::cpu
