// The TLE dialect. Its ops are defined and documented in TleOps.td.
#ifndef TLE_DIALECT_TLE_H
#define TLE_DIALECT_TLE_H

#include "Upstream.h"

#include "Dialect/dialect.h.inc"
#include "Dialect/enum.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Dialect/attrdef.h.inc"

namespace mlir::tle {

/// Whether `type` is a statically shaped memref in a #tle.space.
bool isBuffer(Type type);

/// The tensor type with the shape and element type of the memref type `type`.
Type tensorTypeOf(Type type);

} // namespace mlir::tle

#define GET_OP_CLASSES
#include "Dialect/op.h.inc"

#endif // TLE_DIALECT_TLE_H
