#include "Cpu/View.h"

#include "Cpu/Numbers.h"
#include "Runtime/Symbols.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::tle::cpu {
namespace {

/// 0, `step`, 2 * `step` and so on.
Reg steps(CodeBuilder &code, unsigned width, int64_t step) {
  auto lanes = llvm::map_to_vector(llvm::seq<int64_t>(width), [&](int64_t lane) -> uint64_t { return lane * step; });
  return llvm::ConstantDataVector::get(code.getContext(), lanes);
}

bool isContiguous(const View &view, const Lanes &lanes) {
  return lanes.width == 1 || (lanes.step == 1 && constantOf(view.strides[lanes.dim]) == 1);
}

Reg laneAddresses(CodeBuilder &code, const View &view, const Lanes &lanes) {
  Reg offsets = code.CreateMul(steps(code, lanes.width, lanes.step), code.spread(view.strides[lanes.dim], lanes.width));
  return code.CreateGEP(memoryType(code, view.element), view.address(code, lanes.position), offsets);
}

/// The lowest and highest addresses of elements.
std::pair<Reg, Reg> bounds(CodeBuilder &code, const View &view) {
  Regs lowest, highest;
  for (auto [size, stride] : llvm::zip(view.sizes, view.strides)) {
    Reg last = code.CreateSub(size, code.index(1)), descends = code.CreateICmpSLT(stride, code.index(0));
    lowest.push_back(code.CreateSelect(descends, last, code.index(0)));
    highest.push_back(code.CreateSelect(descends, code.index(0), last));
  }
  return {view.address(code, lowest), view.address(code, highest)};
}

} // namespace

Lanes Lanes::project(CodeBuilder &code, ArrayRef<std::optional<unsigned>> dims) const {
  Lanes result;
  for (auto [theirs, ours] : llvm::enumerate(dims)) {
    result.position.push_back(ours ? position[*ours] : code.index(0));
    if (ours == dim) {
      result.dim = theirs;
      result.width = width;
      result.step = step;
    }
  }
  return result;
}

Reg Lanes::indices(CodeBuilder &code, unsigned along) const {
  if (along != dim || width == 1)
    return position[along];
  return code.CreateAdd(code.spread(position[along], width), steps(code, width, step));
}

unsigned innerDim(ArrayRef<int64_t> shape) {
  while (shape.size() > 1 && shape.back() == 1)
    shape = shape.drop_back();
  return shape.empty() ? 0 : shape.size() - 1;
}

void forEachLanes(CodeBuilder &code, ArrayRef<int64_t> shape, unsigned width, function_ref<void(const Lanes &)> body) {
  if (shape.empty())
    return body({});
  unsigned dim = innerDim(shape), rest = shape[dim] % width;
  code.forEachPosition(code.indices(shape.take_front(dim)), [&](Regs position) {
    position.resize(shape.size(), code.index(0));
    code.repeat(code.index(shape[dim] / width), [&](Reg chunk) {
      position[dim] = code.addProduct(code.index(0), chunk, code.index(width));
      body({position, dim, width});
    });
    position[dim] = code.index(shape[dim] - rest);
    if (rest)
      body({position, dim, rest});
  });
}

View View::dense(CodeBuilder &code, Type element, Reg data, ArrayRef<int64_t> shape) {
  return {element, data, data, code.indices(shape), code.indices(computeStrides(shape))};
}

std::optional<SmallVector<int64_t>> View::staticShape() const {
  if (!llvm::all_of(sizes, llvm::IsaPred<llvm::ConstantInt>))
    return std::nullopt;
  return llvm::map_to_vector(sizes, [](Reg size) { return *constantOf(size); });
}

Reg View::address(CodeBuilder &code, ArrayRef<Reg> position) const {
  Reg offset = code.index(0);
  for (auto [index, stride] : llvm::zip(position, strides))
    offset = code.addProduct(offset, index, stride);
  return constantOf(offset) == 0 ? data : code.CreateGEP(memoryType(code, element), data, offset);
}

Reg View::load(CodeBuilder &code, const Lanes &lanes) const {
  llvm::Type *type = withWidth(memoryType(code, element), lanes.width);
  Reg value;
  if (isContiguous(*this, lanes))
    value = code.CreateAlignedLoad(type, address(code, lanes.position), llvm::Align(1));
  else
    value = code.CreateMaskedGather(type, laneAddresses(code, *this, lanes), llvm::Align(1));
  return element.isInteger(1) ? code.CreateIsNotNull(value) : value;
}

void View::store(CodeBuilder &code, const Lanes &lanes, Reg value) const {
  value = code.spread(value, lanes.width);
  if (element.isInteger(1))
    value = code.CreateZExt(value, withWidth(code.getInt8Ty(), lanes.width));
  if (isContiguous(*this, lanes))
    code.CreateAlignedStore(value, address(code, lanes.position), llvm::Align(1));
  else
    code.CreateMaskedScatter(value, laneAddresses(code, *this, lanes), llvm::Align(1));
}

void View::stream(CodeBuilder &code, const Lanes &lanes, Reg value) const {
  llvm::StoreInst *store = code.CreateAlignedStore(value, address(code, lanes.position), llvm::Align(kStreamAlignment));
  llvm::Metadata *yes = llvm::ConstantAsMetadata::get(code.getInt32(1));
  store->setMetadata(llvm::LLVMContext::MD_nontemporal, llvm::MDNode::get(code.getContext(), yes));
}

View View::slice(CodeBuilder &code, ArrayRef<Reg> offsets, ArrayRef<Reg> sizes, ArrayRef<Reg> steps,
                 const llvm::SmallBitVector &dropped) const {
  View result{element, base, address(code, offsets), {}, {}};
  for (unsigned dim = 0; dim < sizes.size(); ++dim) {
    if (dropped[dim])
      continue;
    result.sizes.push_back(sizes[dim]);
    result.strides.push_back(code.addProduct(code.index(0), strides[dim], steps[dim]));
  }
  return result;
}

Reg View::isFullTile(CodeBuilder &code, ArrayRef<int64_t> shape) const {
  Reg full = code.getTrue();
  for (auto [dim, size] : llvm::enumerate(shape)) {
    full = code.both(full, code.CreateICmpEQ(sizes[dim], code.index(size)));
    if (dim == innerDim(shape) && size > 1)
      full = code.both(full, code.CreateICmpEQ(strides[dim], code.index(1)));
  }
  return full;
}

View View::orElse(CodeBuilder &code, Reg full, const View &fallback) const {
  auto choose = [&](Reg ours, Reg theirs) {
    std::optional<int64_t> known = constantOf(full);
    return known ? (*known ? ours : theirs) : code.CreateSelect(full, ours, theirs);
  };
  View result = fallback;
  result.data = choose(data, fallback.data);
  for (unsigned dim = 0; dim < innerDim(*fallback.staticShape()); ++dim)
    result.strides[dim] = choose(strides[dim], fallback.strides[dim]);
  return result;
}

Reg View::overlaps(CodeBuilder &code, const View &other) const {
  auto range = [&](const View &view) {
    auto [lowest, highest] = bounds(code, view);
    return std::pair(lowest, code.CreateConstGEP1_64(code.getInt8Ty(), highest, bytesOf(view.element)));
  };
  auto [begin, end] = range(*this);
  auto [otherBegin, otherEnd] = range(other);
  return code.CreateAnd(code.CreateICmpULT(begin, otherEnd), code.CreateICmpULT(otherBegin, end));
}

void View::copyTo(CodeBuilder &code, const View &target) const {
  std::optional<SmallVector<int64_t>> shape = staticShape();
  if (shape && isFullTile(code, *shape) == code.getTrue() && target.isFullTile(code, *shape) == code.getTrue()) {
    unsigned width = 8 * code.processor.lanes / bytesOf(element);
    return forEachLanes(code, *shape, width, [&](const Lanes &lanes) { target.store(code, lanes, load(code, lanes)); });
  }
  // The runtime copies one plane, of the last two dimensions, at a time.
  size_t rank = sizes.size();
  auto fromEnd = [&](const Regs &values, size_t back) { return back <= rank ? values[rank - back] : code.index(1); };
  code.forEachPosition(ArrayRef(sizes).drop_back(std::min<size_t>(rank, 2)), [&](Regs position) {
    code.call(kCopyPlaneSymbol, code.getVoidTy(),
              {target.address(code, position), fromEnd(target.strides, 2), fromEnd(target.strides, 1),
               address(code, position), fromEnd(strides, 2), fromEnd(strides, 1), fromEnd(sizes, 2), fromEnd(sizes, 1),
               code.index(bytesOf(element))});
  });
}

} // namespace mlir::tle::cpu
