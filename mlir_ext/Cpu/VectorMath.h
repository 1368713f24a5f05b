// Elementary functions of f32 scalars or vectors, as straight-line code that is accurate to about one ulp.
#ifndef TLE_CPU_VECTORMATH_H
#define TLE_CPU_VECTORMATH_H

#include "Cpu/CodeBuilder.h"

namespace mlir::tle::cpu {

/// The function that libm calls `name` for doubles, applied to `x`; null if there is no inline version of it.
Reg inlineFunction(CodeBuilder &code, StringRef name, Reg x);

} // namespace mlir::tle::cpu

#endif // TLE_CPU_VECTORMATH_H
