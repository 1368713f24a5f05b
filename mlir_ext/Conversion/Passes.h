// The passes, which are declared and documented in Passes.td.
#ifndef TLE_CONVERSION_PASSES_H
#define TLE_CONVERSION_PASSES_H

#include "Dialect/Tle.h"

namespace mlir::tle {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Conversion/Passes.h.inc"

} // namespace mlir::tle

#endif // TLE_CONVERSION_PASSES_H
