#include "Dialect/Tle.h"

using namespace mlir;
using namespace mlir::tle;

#include "Dialect/dialect.cpp.inc"
#include "Dialect/enum.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "Dialect/attrdef.cpp.inc"
#define GET_OP_CLASSES
#include "Dialect/op.cpp.inc"

void TleDialect::initialize() {
  addAttributes<SpaceAttr>();
  addOperations<
#define GET_OP_LIST
#include "Dialect/op.cpp.inc"
      >();
}

bool tle::isBuffer(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  return memref && memref.hasStaticShape() && isStrided(memref) && isa_and_present<SpaceAttr>(memref.getMemorySpace());
}

Type tle::tensorTypeOf(Type type) { return memref::getTensorTypeFromMemRefType(type); }

LogicalResult AllocOp::verify() {
  MemRefType type = getType();
  if (!type.getLayout().isIdentity())
    return emitOpError("needs the identity layout, but has ") << type.getLayout();
  if (type.getNumElements() == 0)
    return emitOpError("needs positive sizes, but has type ") << type;
  return success();
}

LogicalResult CopyOp::verify() {
  MemRefType source = getSource().getType(), target = getTarget().getType();
  if (!isBuffer(source) && !isBuffer(target))
    return emitOpError("needs a buffer on at least one side, but copies ") << source << " to " << target;
  if (source.getElementType() != target.getElementType())
    return emitOpError("does not convert, but copies ") << source.getElementType() << " to " << target.getElementType();
  if (source.getRank() != target.getRank())
    return emitOpError("copies rank ") << source.getRank() << " to rank " << target.getRank();
  if (getExtents().empty() && source.getShape() != target.getShape())
    return emitOpError("needs extents, as the shapes of ") << source << " and " << target << " differ";
  if (!getExtents().empty() && static_cast<int64_t>(getExtents().size()) != source.getRank())
    return emitOpError("has ") << getExtents().size() << " extents for rank " << source.getRank();
  return success();
}

SmallVector<int64_t> SubviewOp::getSizes() {
  SmallVector<int64_t> sizes(getOffsets().size() - getType().getRank(), 1);
  llvm::append_range(sizes, getType().getShape());
  return sizes;
}

int64_t SubviewOp::getMaxOffset(unsigned dim) {
  int64_t span = (getSizes()[dim] - 1) * getStrides()[dim] + 1;
  return getSource().getType().getDimSize(dim) - span;
}

LogicalResult SubviewOp::verify() {
  MemRefType source = getSource().getType(), result = getType();
  size_t rank = source.getRank();
  if (getOffsets().size() != rank || getStrides().size() != rank || result.getShape().size() > rank)
    return emitOpError("needs an offset, a stride and at most one size for each of its ") << rank << " dimensions";

  SmallVector<int64_t> sizes = getSizes(), strides = getStridesAndOffset(source).first;
  for (unsigned dim = 0; dim < rank; ++dim) {
    if (getStrides()[dim] < 1 || sizes[dim] < 1)
      return emitOpError("needs a positive size and stride in dimension ") << dim;
    if (getMaxOffset(dim) < 0)
      return emitOpError("does not fit in dimension ") << dim << ": " << sizes[dim] << " elements of stride "
                                                       << getStrides()[dim] << " in " << source.getDimSize(dim);
    strides[dim] *= getStrides()[dim];
  }
  auto layout =
      StridedLayoutAttr::get(getContext(), ShapedType::kDynamic, ArrayRef(strides).take_back(result.getRank()));
  auto expected = MemRefType::get(result.getShape(), source.getElementType(), layout, source.getMemorySpace());
  if (result != expected)
    return emitOpError("should have type ") << expected << ", but has " << result;
  return success();
}

LogicalResult PrintOp::verify() {
  if (getIsSigned().size() != getValues().size())
    return emitOpError("has ") << getIsSigned().size() << " entries in is_signed for " << getValues().size()
                               << " values";
  for (Type type : getValues().getTypes())
    if (isa<BaseMemRefType>(type) || !getElementTypeOrSelf(type).isIntOrIndexOrFloat())
      return emitOpError("prints scalars and tensors, not ") << type;
  return success();
}
