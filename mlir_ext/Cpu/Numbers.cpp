#include "Cpu/Numbers.h"

namespace mlir::tle::cpu {
namespace {

constexpr int kF32Mantissa = 23, kF32Bias = 127;
constexpr uint32_t kF32Sign = 0x80000000, kF32Infinity = 0x7f800000, kF32Nan = 0x7fc00000;

/// The encoding of a narrow float.
struct Format {
  explicit Format(Type type) {
    const llvm::fltSemantics &semantics = cast<FloatType>(type).getFloatSemantics();
    bits = APFloat::getSizeInBits(semantics);
    mantissa = APFloat::semanticsPrecision(semantics) - 1;
    bias = 1 - APFloat::semanticsMinExponent(semantics);
    sign = 1u << (bits - 1);
    largest = APFloat::getLargest(semantics).bitcastToAPInt().getZExtValue();
    nan = APFloat::getQNaN(semantics).bitcastToAPInt().getZExtValue();
    hasInfinity = largest + 1 < nan && nan != sign;
  }

  /// The FNUZ formats spell NaN as negative zero.
  bool hasNegativeZero() const { return nan != sign; }
  int shift() const { return kF32Mantissa - mantissa; }
  uint32_t rebias() const { return (kF32Bias - bias) << kF32Mantissa; }
  double smallest() const { return std::ldexp(1.0, 1 - bias - mantissa); }

  int bits, mantissa, bias;
  uint32_t sign, largest, nan;
  bool hasInfinity;
};

Reg decode(CodeBuilder &code, Reg narrow, const Format &format) {
  llvm::Type *i32 = narrow->getType()->getWithNewType(code.getInt32Ty());
  llvm::Type *f32 = narrow->getType()->getWithNewType(code.getFloatTy());
  auto constant = [&](uint32_t value) { return llvm::ConstantInt::get(i32, value); };
  Reg bits = code.CreateZExt(narrow, i32);
  if (format.bias == kF32Bias)
    return code.CreateBitCast(code.CreateShl(bits, format.shift()), f32);

  Reg magnitude = code.CreateAnd(bits, format.sign - 1);
  Reg normal = code.CreateAdd(code.CreateShl(magnitude, format.shift()), constant(format.rebias()));
  Reg subnormal = code.CreateFMul(code.CreateSIToFP(magnitude, f32), llvm::ConstantFP::get(f32, format.smallest()));
  Reg result = code.CreateSelect(code.CreateICmpSLT(magnitude, constant(1u << format.mantissa)),
                                 code.CreateBitCast(subnormal, i32), normal);
  Reg isNan = format.hasNegativeZero() ? code.CreateICmpSGT(magnitude, constant(format.largest))
                                       : code.CreateICmpEQ(bits, constant(format.nan));
  result = code.CreateSelect(isNan, constant(kF32Nan), result);
  if (format.hasInfinity)
    result =
        code.CreateSelect(code.CreateICmpEQ(magnitude, constant(format.largest + 1)), constant(kF32Infinity), result);
  Reg sign = code.CreateShl(code.CreateAnd(bits, format.sign), 32 - format.bits);
  return code.CreateBitCast(code.CreateOr(result, sign), f32);
}

Reg encode(CodeBuilder &code, Reg value, const Format &format, Rounding rounding) {
  llvm::Type *f32 = value->getType(), *i32 = f32->getWithNewType(code.getInt32Ty());
  auto constant = [&](uint32_t value) { return llvm::ConstantInt::get(i32, value); };
  bool nearest = rounding == Rounding::NearestEven;
  Reg bits = code.CreateBitCast(value, i32), magnitude = code.CreateAnd(bits, ~kF32Sign);

  auto shorten = [&](Reg word) {
    Reg odd = code.CreateAnd(code.CreateLShr(word, format.shift()), 1);
    Reg rounded = code.CreateAdd(word, code.CreateAdd(odd, constant((1u << (format.shift() - 1)) - 1)));
    return code.CreateLShr(nearest ? rounded : word, format.shift());
  };
  Reg isNan = code.CreateFCmpUNO(value, value);
  llvm::Type *narrow = f32->getWithNewType(code.getIntNTy(format.bits));
  // bfloat16 has the exponents of f32, so subnormals, overflow and the sign need no steps of their own.
  if (format.bias == kF32Bias)
    return code.CreateTrunc(shorten(code.CreateSelect(isNan, constant(kF32Nan), bits)), narrow);

  Reg steps = code.CreateFMul(code.CreateBitCast(magnitude, f32), llvm::ConstantFP::get(f32, 1 / format.smallest()));
  if (nearest)
    steps = code.CreateUnaryIntrinsic(llvm::Intrinsic::rint, steps);
  Reg isSubnormal = code.CreateICmpSLT(magnitude, constant(format.rebias() + (1u << kF32Mantissa)));
  Reg normal = shorten(code.CreateSub(magnitude, constant(format.rebias())));
  Reg result = code.CreateSelect(isSubnormal, code.CreateFPToSI(steps, i32), normal);

  Reg limit = constant(format.largest), infinity = constant(format.largest + 1);
  if (format.bits > 8)
    limit =
        nearest ? infinity : code.CreateSelect(code.CreateICmpEQ(magnitude, constant(kF32Infinity)), infinity, limit);
  result = code.CreateBinaryIntrinsic(llvm::Intrinsic::umin, result, limit);

  Reg withSign = code.CreateOr(result, code.CreateLShr(code.CreateAnd(bits, kF32Sign), 32 - format.bits));
  result = format.hasNegativeZero() ? withSign : code.CreateSelect(code.CreateIsNull(result), result, withSign);
  return code.CreateTrunc(code.CreateSelect(isNan, constant(format.nan), result), narrow);
}

/// Converts f64 to f32 toward zero. With `sticky`, an inexact result is made odd, which lets it be rounded again
/// to fewer bits with the same outcome as rounding once.
Reg truncateDouble(CodeBuilder &code, Reg value, bool sticky) {
  llvm::Type *f32 = value->getType()->getWithNewType(code.getFloatTy());
  llvm::Type *i32 = value->getType()->getWithNewType(code.getInt32Ty());
  auto absolute = [&](Reg reg) { return code.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, reg); };
  Reg nearest = code.CreateFPTrunc(value, f32), exact = code.CreateFPExt(nearest, value->getType());
  Reg grew = code.CreateFCmpOGT(absolute(exact), absolute(value));
  Reg bits = code.CreateSub(code.CreateBitCast(nearest, i32), code.CreateZExt(grew, i32));
  if (sticky)
    bits = code.CreateOr(bits, code.CreateZExt(code.CreateFCmpONE(exact, value), i32));
  return code.CreateBitCast(bits, f32);
}

} // namespace

bool isNarrowFloat(Type type) { return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32; }

llvm::Type *registerType(CodeBuilder &code, Type type) {
  if (type.isF32())
    return code.getFloatTy();
  if (type.isF64())
    return code.getDoubleTy();
  return code.getIntNTy(type.isIndex() ? 64 : type.getIntOrFloatBitWidth());
}

llvm::Type *memoryType(CodeBuilder &code, Type type) {
  return type.isInteger(1) ? code.getInt8Ty() : registerType(code, type);
}

int64_t bytesOf(Type type) { return type.isIndex() ? 8 : llvm::divideCeil(type.getIntOrFloatBitWidth(), 8); }

llvm::Constant *constantFor(CodeBuilder &code, TypedAttr attribute) {
  if (auto integer = dyn_cast<IntegerAttr>(attribute))
    return code.getInt(integer.getValue());
  APFloat value = cast<FloatAttr>(attribute).getValue();
  if (isNarrowFloat(attribute.getType()))
    return code.getInt(value.bitcastToAPInt());
  return llvm::ConstantFP::get(code.getContext(), value);
}

Reg widen(CodeBuilder &code, Reg value, Type type) {
  if (!isNarrowFloat(type))
    return value;
  if (type.isF16() && code.processor.convertsHalf) {
    Reg half = code.CreateBitCast(value, value->getType()->getWithNewType(code.getHalfTy()));
    llvm::Type *f32 = value->getType()->getWithNewType(code.getFloatTy());
    // Without the fence, LLVM narrows the ops that follow to f16, some of which it lowers wrongly on x86.
    return code.CreateArithmeticFence(code.CreateFPExt(half, f32), f32);
  }
  return decode(code, value, Format(type));
}

Reg roundTo(CodeBuilder &code, Reg value, Type type, Rounding rounding) {
  bool nearest = rounding == Rounding::NearestEven, isDouble = value->getType()->getScalarType()->isDoubleTy();
  llvm::Type *target = value->getType()->getWithNewType(registerType(code, type));
  if (!isNarrowFloat(type))
    return isDouble && type.isF32() && !nearest ? truncateDouble(code, value, false) : code.CreateFPCast(value, target);
  if (isDouble)
    value = truncateDouble(code, value, /*sticky=*/true);
  if (!type.isF16() || !nearest || !code.processor.convertsHalf)
    return encode(code, value, Format(type), rounding);
  // The fence keeps LLVM from merging the conversion with its neighbours into arithmetic that x86 lacks.
  value = code.CreateArithmeticFence(value, value->getType());
  return code.CreateBitCast(code.CreateFPTrunc(value, target->getWithNewType(code.getHalfTy())), target);
}

} // namespace mlir::tle::cpu
