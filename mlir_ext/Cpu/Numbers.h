// How numbers are held, and conversions between floats.
//
// A float narrower than f32 is held as its bits in an integer. Arithmetic widens it to f32 and rounds the result.
#ifndef TLE_CPU_NUMBERS_H
#define TLE_CPU_NUMBERS_H

#include "Cpu/CodeBuilder.h"

namespace mlir::tle::cpu {

enum class Rounding { NearestEven, TowardZero };

bool isNarrowFloat(Type type);

/// The type of a register that holds a scalar of `type`.
llvm::Type *registerType(CodeBuilder &code, Type type);

/// As `registerType`, but an i1 takes a byte.
llvm::Type *memoryType(CodeBuilder &code, Type type);
int64_t bytesOf(Type type);

/// The constant for an IntegerAttr or a FloatAttr.
llvm::Constant *constantFor(CodeBuilder &code, TypedAttr attribute);

/// A narrow float as an f32. Any other value stays as it is.
Reg widen(CodeBuilder &code, Reg value, Type type);

/// Converts an f32 or f64 to the float type `type`. The 8-bit types saturate, as they do on GPUs.
Reg roundTo(CodeBuilder &code, Reg value, Type type, Rounding rounding = Rounding::NearestEven);

} // namespace mlir::tle::cpu

#endif // TLE_CPU_NUMBERS_H
