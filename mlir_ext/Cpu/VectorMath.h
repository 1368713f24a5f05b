// Elementary functions of f32 scalars or vectors, as inline code that is accurate to a few ulp.
#ifndef TLE_CPU_VECTORMATH_H
#define TLE_CPU_VECTORMATH_H

#include "Cpu/CodeBuilder.h"

namespace mlir::tle::cpu {

/// The function that libm calls `name` for doubles, applied to `x`; null if there is no inline version of it.
/// `callLibm` serves the rare arguments that the inline version cannot.
Reg inlineFunction(CodeBuilder &code, StringRef name, Reg x, function_ref<Reg()> callLibm);

} // namespace mlir::tle::cpu

#endif // TLE_CPU_VECTORMATH_H
