// Computes some lanes of a tensor: by loading them from its tile, or from its definition if it has none.
#include "Cpu/Elementwise.h"
#include "Cpu/Emitter.h"
#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {
namespace {

/// The loop that indexes each dimension under a projected permutation.
Dims dimsOf(AffineMap map) {
  return llvm::map_to_vector(map.getResults(), [](AffineExpr result) {
    auto dim = dyn_cast<AffineDimExpr>(result);
    return dim ? std::optional(dim.getPosition()) : std::nullopt;
  });
}

/// Transposes a square of vectors, by swapping ever smaller blocks across the diagonal.
void transpose(CodeBuilder &code, MutableArrayRef<Reg> rows) {
  int size = rows.size();
  for (int block = size / 2; block > 0; block /= 2) {
    SmallVector<int> low, high;
    for (int lane = 0; lane < size; ++lane) {
      low.push_back(lane & block ? size + lane - block : lane);
      high.push_back(low.back() + block);
    }
    for (int row = 0; row < size; ++row) {
      if (row & block)
        continue;
      Reg first = rows[row], second = rows[row + block];
      rows[row] = code.CreateShuffleVector(first, second, low);
      rows[row + block] = code.CreateShuffleVector(first, second, high);
    }
  }
}

} // namespace

/// The result is a scalar if every lane has the same value.
Reg Emitter::evaluate(Value tensor, const Lanes &lanes, Memo &memo) {
  if (!isa<TensorType>(tensor.getType()))
    return scalars.lookup(tensor);
  Reg &known = memo[{tensor.getAsOpaquePointer(), lanes}];
  if (!known) {
    auto tile = tiles.find(tensor);
    known = tile != tiles.end() ? load(tile->second, lanes) : evaluateDefinition(cast<OpResult>(tensor), lanes, memo);
  }
  return known;
}

/// The result has the width of `lanes`.
Reg Emitter::evaluate(Value tensor, const Lanes &lanes) {
  Memo memo;
  return code.spread(evaluate(tensor, lanes, memo), lanes.width());
}

/// A second pass over a row of global memory finds it in the cache and leaves the memory bus idle. It therefore
/// prefetches the next row, which is probably the next program's.
Reg Emitter::load(Tile &tile, const Lanes &lanes) {
  const View &view = tile.view;
  if (tile.shared && !allocationOf(tile.shared) && view.sizes.size() == 1 && lanes.width() > 1) {
    if (!tile.firstReader)
      tile.firstReader = current;
    if (tile.firstReader != current)
      code.prefetch(view.address(code, code.CreateAdd(lanes.position[0], view.sizes[0])));
  }
  return view.load(code, lanes);
}

Reg Emitter::evaluateDefinition(OpResult tensor, const Lanes &lanes, Memo &memo) {
  Operation *op = tensor.getOwner();
  if (isElementwise(op)) {
    auto operands =
        llvm::map_to_vector<4>(op->getOperands(), [&](Value value) { return evaluate(value, lanes, memo); });
    return applyElementwise(code, op, operands)[tensor.getResultNumber()];
  }
  if (isReshape(op))
    return evaluateReshape(op, lanes, memo);
  return llvm::TypeSwitch<Operation *, Reg>(op)
      .Case([&](linalg::LinalgOp op) { return evaluateStructured(op, lanes, memo); })
      .Case([&](tensor::ExtractSliceOp op) { return evaluateSlice(op, lanes, memo); })
      .Case([&](tensor::SplatOp op) { return scalars.lookup(op.getInput()); })
      .Case([&](arith::ConstantOp op) {
        return constantFor(code, cast<TypedAttr>(cast<SplatElementsAttr>(op.getValue()).getSplatValue<Attribute>()));
      })
      .Default([&](Operation *) { // the contents are undefined
        return llvm::Constant::getNullValue(registerType(code, getElementTypeOrSelf(tensor)));
      });
}

Reg Emitter::evaluateStructured(linalg::LinalgOp op, const Lanes &lanes, Memo &memo) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Lanes iteration = lanes.project(code, dimsOf(inversePermutation(maps.back())));
  Regs arguments;
  for (BlockArgument argument : op.getBlock()->getArguments()) {
    unsigned number = argument.getArgNumber();
    arguments.push_back(argument.use_empty()
                            ? nullptr
                            : evaluate(op->getOperand(number), iteration.project(code, dimsOf(maps[number])), memo));
  }
  return applyBody(*op.getBlock(), arguments, iteration).front();
}

Reg Emitter::evaluateReshape(Operation *op, const Lanes &lanes, Memo &memo) {
  Value source = op->getOperand(0);
  ArrayRef<int64_t> shape = shapeOf(op->getResult(0));
  if (!keepsIndices(op)) {
    const View &stored = tiles.find(source)->second.view;
    return View::dense(code, stored.element, stored.data, shape).load(code, lanes);
  }
  Dims dims;
  unsigned next = 0;
  for (int64_t size : shapeOf(source)) {
    while (size != 1 && shape[next] == 1)
      ++next;
    dims.push_back(size == 1 ? std::nullopt : std::optional(next++));
  }
  return evaluate(source, lanes.project(code, dims), memo);
}

Reg Emitter::evaluateSlice(tensor::ExtractSliceOp op, const Lanes &lanes, Memo &memo) {
  Dims dims;
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (unsigned dim = 0, next = 0; dim < dropped.size(); ++dim)
    dims.push_back(dropped[dim] ? std::nullopt : std::optional(next++));

  Lanes source = lanes.project(code, dims);
  Regs offsets = clampedOffsets(op, op.getSource()), strides = scalarsOf(op.getMixedStrides());
  for (auto [index, offset, stride] : llvm::zip(source.position, offsets, strides))
    index = code.addProduct(offset, index, stride);
  for (Lanes::Axis &axis : source.axes)
    if (axis.dim)
      axis.step *= *constantOf(strides[*axis.dim]);
  return evaluate(op.getSource(), source, memo);
}

/// Applies a body of elementwise ops to scalars or vectors.
Regs Emitter::applyBody(Block &body, ArrayRef<Reg> arguments, const Lanes &iteration) {
  llvm::SmallDenseMap<Value, Reg> local;
  for (auto [argument, reg] : llvm::zip(body.getArguments(), arguments))
    local[argument] = reg;
  auto operandsOf = [&](Operation &op) {
    return llvm::map_to_vector<4>(op.getOperands(),
                                  [&](Value value) { return (local.contains(value) ? local[value] : scalars[value]); });
  };
  for (Operation &op : body.without_terminator()) {
    Regs results;
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      results = {iteration.indices(code, index.getDim())};
    else if (auto constant = dyn_cast<arith::ConstantOp>(op))
      results = {constantFor(code, constant.getValue())};
    else
      results = applyElementwise(code, &op, operandsOf(op));
    for (auto [result, reg] : llvm::zip(op.getResults(), results))
      local[result] = reg;
  }
  return operandsOf(body.back());
}

/// The offsets of a slice, moved as far as needed for it to lie inside the tensor `whole`.
Regs Emitter::clampedOffsets(OffsetSizeAndStrideOpInterface op, Value whole) {
  Regs offsets = scalarsOf(op.getMixedOffsets()), sizes = scalarsOf(op.getMixedSizes());
  Regs strides = scalarsOf(op.getMixedStrides());
  for (auto [offset, size, stride, bound] : llvm::zip(offsets, sizes, strides, shapeOf(whole))) {
    if (constantOf(stride).value_or(-1) < 0)
      throw Unsupported{op, "a slice whose stride is negative or not constant"};
    Reg span = code.CreateMul(code.CreateSub(size, code.index(1)), stride);
    Reg last = code.CreateSub(code.index(bound - 1), span);
    if (constantOf(last).value_or(0) < 0)
      throw Unsupported{op, "a slice that is larger than its tensor"};
    offset = code.clamp(offset, last);
  }
  return offsets;
}

/// Whether `tensor` is a fused transpose of its last two dimensions, perhaps converted to another type.
bool Emitter::prefersColumns(Value tensor) {
  if (tiles.contains(tensor))
    return false;
  Operation *op = tensor.getDefiningOp();
  if (auto transpose = dyn_cast<linalg::TransposeOp>(op)) {
    ArrayRef<int64_t> permutation = transpose.getPermutation();
    return permutation.size() > 1 && permutation.drop_back().back() == static_cast<int64_t>(permutation.size()) - 1;
  }
  return isElementwise(op) && op->getNumOperands() == 1 && prefersColumns(op->getOperand(0));
}

/// Hands every element of `tensor` to `consume` once, at most `width` at a time, which is a power of two. No vector
/// crosses a multiple of `width` within a row.
void Emitter::forEachVector(Value tensor, unsigned width, function_ref<void(const Lanes &, Reg)> consume) {
  SmallVector<int64_t> shape(shapeOf(tensor));
  unsigned side = std::min({width, code.processor.lanes, 8u}), last = shape.size() - 1;
  if (!prefersColumns(tensor) || shape[last] % side || shape[last - 1] % side)
    return forEachLanes(code, shape, width, [&](const Lanes &lanes) { consume(lanes, evaluate(tensor, lanes)); });

  // Columns are contiguous in the source, so load a square of them and transpose it in registers.
  shape[last] /= side;
  shape[last - 1] /= side;
  std::swap(shape[last], shape[last - 1]);
  code.forEachPosition(code.indices(shape), [&](Regs square) {
    std::swap(square[last], square[last - 1]);
    auto at = [&](unsigned row, unsigned column) {
      Regs position = square;
      position[last - 1] = code.addProduct(code.index(row), square[last - 1], code.index(side));
      position[last] = code.addProduct(code.index(column), square[last], code.index(side));
      return position;
    };
    Regs vectors;
    for (unsigned column = 0; column < side; ++column)
      vectors.push_back(evaluate(tensor, Lanes::along(at(0, column), last - 1, side)));
    transpose(code, vectors);
    for (unsigned row = 0; row < side; ++row)
      consume(Lanes::along(at(row, 0), last, side), vectors[row]);
  });
}

} // namespace mlir::tle::cpu
