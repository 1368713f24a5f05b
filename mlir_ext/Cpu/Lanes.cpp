#include "Cpu/Lanes.h"

namespace mlir::tle::cpu {

/// Rows of this length fill the smallest vector registers by themselves.
constexpr int64_t kShortestRow = 4;

unsigned Lanes::width() const {
  unsigned product = 1;
  for (const Axis &axis : axes)
    product *= axis.count;
  return product;
}

bool Lanes::varyIn(unsigned dim) const {
  return llvm::any_of(axes, [&](const Axis &axis) { return axis.dim == dim && axis.count > 1; });
}

SmallVector<int64_t> Lanes::offsets(unsigned dim) const {
  SmallVector<int64_t> result(width());
  int64_t period = 1;
  for (const Axis &axis : llvm::reverse(axes)) {
    for (size_t lane = 0; axis.dim == dim && lane < result.size(); ++lane)
      result[lane] = lane / period % axis.count * axis.step;
    period *= axis.count;
  }
  return result;
}

Reg Lanes::indices(CodeBuilder &code, unsigned dim) const {
  if (!varyIn(dim))
    return position[dim];
  return code.CreateAdd(code.spread(position[dim], width()), code.indexVector(offsets(dim)));
}

Lanes Lanes::project(CodeBuilder &code, const Dims &dims) const {
  Lanes result{{}, axes};
  for (std::optional<unsigned> dim : dims)
    result.position.push_back(dim ? position[*dim] : code.index(0));
  for (Axis &axis : result.axes) {
    const auto *found = axis.dim ? llvm::find(dims, axis.dim) : dims.end();
    axis.dim = found == dims.end() ? std::nullopt : std::optional<unsigned>(found - dims.begin());
  }
  if (llvm::none_of(result.axes, [](const Axis &axis) { return axis.dim; }))
    result.axes.clear();
  return result;
}

unsigned innerDim(ArrayRef<int64_t> shape) {
  while (shape.size() > 1 && shape.back() == 1)
    shape = shape.drop_back();
  return shape.empty() ? 0 : shape.size() - 1;
}

void forEachLanes(CodeBuilder &code, ArrayRef<int64_t> shape, unsigned width, function_ref<void(const Lanes &)> body) {
  if (shape.empty())
    return body({});
  if (llvm::is_contained(shape, 0))
    return;
  // The dimensions after `split` are taken whole, and `split` itself `chunk` at a time.
  unsigned split = innerDim(shape);
  int64_t chunk = width;
  Lanes lanes;
  for (bool isShort = shape[split] < kShortestRow; isShort && split > 0 && 2 * shape[split] <= chunk; --split) {
    lanes.axes.insert(lanes.axes.begin(), {split, shape[split]});
    chunk /= shape[split];
  }
  lanes.axes.insert(lanes.axes.begin(), {split, chunk});

  code.forEachPosition(code.indices(shape.take_front(split)), [&](Regs position) {
    lanes.position = position;
    lanes.position.resize(shape.size(), code.index(0));
    code.repeat(code.index(shape[split] / chunk), [&](Reg number) {
      lanes.position[split] = code.addProduct(code.index(0), number, code.index(chunk));
      body(lanes);
    });
    if (int64_t rest = shape[split] % chunk) {
      lanes.position[split] = code.index(shape[split] - rest);
      lanes.axes.front().count = rest;
      body(lanes);
    }
  });
}

} // namespace mlir::tle::cpu
