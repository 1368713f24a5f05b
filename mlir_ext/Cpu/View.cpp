#include "Cpu/View.h"

#include "Cpu/Numbers.h"
#include "Runtime/Symbols.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::tle::cpu {
namespace {

/// Lanes that lie within this many times their own number of elements are loaded as one span, and then shuffled.
constexpr int64_t kMaxSpread = 4;

/// How many elements each lane lies beyond the first, if the strides involved are constant.
std::optional<SmallVector<int64_t>> constantOffsets(const View &view, const Lanes &lanes) {
  SmallVector<int64_t> total(lanes.width());
  for (auto [dim, stride] : llvm::enumerate(view.strides)) {
    for (auto [sum, offset] : llvm::zip(total, lanes.offsets(dim))) {
      if (offset && !constantOf(stride))
        return std::nullopt;
      sum += offset * constantOf(stride).value_or(0);
    }
  }
  return total;
}

Reg laneAddresses(CodeBuilder &code, const View &view, const Lanes &lanes) {
  Reg offsets = code.spread(code.index(0), lanes.width());
  for (auto [dim, stride] : llvm::enumerate(view.strides))
    if (lanes.varyIn(dim))
      offsets = code.CreateAdd(
          offsets, code.CreateMul(code.indexVector(lanes.offsets(dim)), code.spread(stride, lanes.width())));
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
  llvm::Type *type = memoryType(code, element);
  std::optional<SmallVector<int64_t>> offsets = constantOffsets(*this, lanes);
  Reg value;
  if (offsets && *llvm::min_element(*offsets) == 0 && *llvm::max_element(*offsets) < kMaxSpread * lanes.width()) {
    llvm::Type *span = withWidth(type, *llvm::max_element(*offsets) + 1);
    value = code.CreateAlignedLoad(span, address(code, lanes.position), llvm::Align(1));
    if (span->isVectorTy() && !llvm::equal(*offsets, llvm::seq<int64_t>(lanes.width())))
      value = code.CreateShuffleVector(value, SmallVector<int>(offsets->begin(), offsets->end()));
    value = code.spread(value, lanes.width());
  } else {
    value = code.CreateMaskedGather(withWidth(type, lanes.width()), laneAddresses(code, *this, lanes), llvm::Align(1));
  }
  return element.isInteger(1) ? code.CreateIsNotNull(value) : value;
}

void View::store(CodeBuilder &code, const Lanes &lanes, Reg value) const {
  value = code.spread(value, lanes.width());
  if (element.isInteger(1))
    value = code.CreateZExt(value, withWidth(code.getInt8Ty(), lanes.width()));
  std::optional<SmallVector<int64_t>> offsets = constantOffsets(*this, lanes);
  if (offsets && llvm::equal(*offsets, llvm::seq<int64_t>(lanes.width())))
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
