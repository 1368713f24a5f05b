#include "Cpu/VectorMath.h"

namespace mlir::tle::cpu {
namespace {

using llvm::numbers::ln2;
using llvm::numbers::log2e;

constexpr int kMantissa = 23, kBias = 127;
/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 355.0 / 512, kLn2Low = ln2 - kLn2High;
/// Likewise pi / 2.
constexpr double kHalfPiHigh = 0x1.921fb544p0, kHalfPiLow = 0x1.0b4611a626331p-34;
/// Adding this rounds a small float to an integer, and leaves that integer in the low bits.
constexpr double kRounder = 3 << (kMantissa - 1);

class Functions {
public:
  Functions(CodeBuilder &code, llvm::Type *f32, function_ref<Reg()> callLibm)
      : code(code), f32(f32), i32(f32->getWithNewType(code.getInt32Ty())), callLibm(callLibm) {}

  Reg exp(Reg x) {
    return exponential(x, log2e, [&](Reg x, Reg n) { return fma(n, real(-kLn2Low), fma(n, real(-kLn2High), x)); });
  }

  Reg exp2(Reg x) {
    return exponential(x, 1, [&](Reg x, Reg n) { return code.CreateFMul(code.CreateFSub(x, n), real(ln2)); });
  }

  Reg log(Reg x) {
    return logarithm(x, [&](Reg e, Reg rest) { return fma(e, real(kLn2High), fma(e, real(kLn2Low), rest)); });
  }

  Reg log2(Reg x) {
    return logarithm(x, [&](Reg e, Reg rest) { return fma(rest, real(log2e), e); });
  }

  Reg tanh(Reg x) {
    Reg z = code.CreateFMul(x, x), size = absolute(x);
    Reg series = polynomial(z, {1, -1. / 3, 2. / 15, -17. / 315, 62. / 2835, -1382. / 155925, 21844. / 6081075});
    Reg decay = exp(code.CreateFMul(size, real(-2)));
    Reg ratio = code.CreateFDiv(code.CreateFSub(real(1), decay), code.CreateFAdd(real(1), decay));
    return code.CreateSelect(code.CreateFCmpOLT(size, real(0.4)), code.CreateFMul(x, series),
                             code.CreateCopySign(ratio, x));
  }

  /// The polynomials are least-squares fits: to erf(x) / x below 1, and to ln erfc(x) from 1 to 4.
  Reg erf(Reg x) {
    Reg size = absolute(x);
    Reg near = polynomial(code.CreateFMul(x, x), {1.12837917, -0.376126269, 0.112835975, -0.0268543288, 0.00518931194,
                                                  -0.0008018855, 7.88249712e-05});
    Reg beyondOne = code.CreateSelect(code.CreateFCmpOGT(size, real(4)), real(3), code.CreateFSub(size, real(1)));
    Reg far = exp(polynomial(beyondOne, {-1.84960552, -2.63896682, -0.843118244, -0.0415009912, 0.00989128341,
                                         -0.0018263553, 0.000185597618}));
    return code.CreateSelect(code.CreateFCmpOLT(size, real(1)), code.CreateFMul(x, near),
                             code.CreateCopySign(code.CreateFSub(real(1), far), x));
  }

  Reg sin(Reg x) { return shiftedSine(x, 0); }
  Reg cos(Reg x) { return shiftedSine(x, 1); }

private:
  Reg absolute(Reg x) { return code.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  Reg real(double value) { return llvm::ConstantFP::get(f32, value); }
  Reg integer(int32_t value) { return llvm::ConstantInt::getSigned(i32, value); }
  Reg bitsOf(Reg x) { return code.CreateBitCast(x, i32); }
  Reg fma(Reg a, Reg b, Reg c) { return code.CreateIntrinsic(llvm::Intrinsic::fmuladd, {f32}, {a, b, c}); }

  Reg powerOfTwo(Reg n) {
    return code.CreateBitCast(code.CreateShl(code.CreateAdd(n, integer(kBias)), kMantissa), f32);
  }

  /// The coefficients start with the constant term.
  Reg polynomial(Reg x, ArrayRef<double> coefficients) {
    Reg sum = real(coefficients.back());
    for (double coefficient : llvm::reverse(coefficients.drop_back()))
      sum = fma(sum, x, real(coefficient));
    return sum;
  }

  /// 2^(x * scale) as 2^n * e^r, where n is an integer and `remainder` gives the small r.
  Reg exponential(Reg x, double scale, function_ref<Reg(Reg x, Reg n)> remainder) {
    // Masked lanes hold -inf, and many processors are slow to underflow: such lanes skip the arithmetic.
    Reg vanishes = code.CreateFCmpOLT(x, real(-151 / scale));
    x = code.CreateSelect(vanishes, real(0), x);
    x = code.CreateSelect(code.CreateFCmpOLT(real(129 / scale), x), real(129 / scale), x);
    Reg rounded = fma(x, real(scale), real(kRounder));
    Reg r = remainder(x, code.CreateFSub(rounded, real(kRounder)));
    Reg result = polynomial(r, {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040});
    // Two factors, since 2^n itself may be out of range.
    Reg n = code.CreateSub(bitsOf(rounded), bitsOf(real(kRounder))), half = code.CreateAShr(n, 1);
    result = code.CreateFMul(code.CreateFMul(result, powerOfTwo(half)), powerOfTwo(code.CreateSub(n, half)));
    return code.CreateSelect(vanishes, real(0), result);
  }

  /// Splits x into 2^e * m with m near 1, and has `combine` put e and ln m together.
  Reg logarithm(Reg x, function_ref<Reg(Reg e, Reg rest)> combine) {
    Reg isSubnormal = code.CreateFCmpOLT(x, real(std::numeric_limits<float>::min()));
    Reg normal = code.CreateSelect(isSubnormal, code.CreateFMul(x, real(1 << kMantissa)), x);
    Reg e = code.CreateAShr(code.CreateSub(bitsOf(normal), bitsOf(real(llvm::numbers::inv_sqrt2))), kMantissa);
    Reg m = code.CreateBitCast(code.CreateSub(bitsOf(normal), code.CreateShl(e, kMantissa)), f32);
    e = code.CreateSub(e, code.CreateSelect(isSubnormal, integer(kMantissa), integer(0)));

    // ln(1 + f) = 2 atanh(s) for s = f / (2 + f), and 2s = f - s f keeps the leading term exact.
    Reg f = code.CreateFSub(m, real(1)), s = code.CreateFDiv(f, code.CreateFAdd(f, real(2))), z = code.CreateFMul(s, s);
    Reg series = fma(z, polynomial(z, {2. / 3, 2. / 5, 2. / 7, 2. / 9}), code.CreateFNeg(f));
    Reg result = combine(code.CreateSIToFP(e, f32), fma(s, series, f));

    result = code.CreateSelect(code.CreateFCmpOEQ(x, real(INFINITY)), x, result);
    result = code.CreateSelect(code.CreateFCmpOEQ(x, real(0)), real(-INFINITY), result);
    return code.CreateSelect(code.CreateFCmpULT(x, real(0)), real(NAN), result);
  }

  /// sin(x + quarters * pi / 2). The argument is reduced in f64, which is precise enough up to about a million.
  Reg shiftedSine(Reg x, int quarters) {
    Reg rounded = fma(x, real(2 / llvm::numbers::pi), real(kRounder));
    llvm::Type *f64 = f32->getWithNewType(code.getDoubleTy());
    Reg turns = code.CreateFPExt(code.CreateFSub(rounded, real(kRounder)), f64), rest = code.CreateFPExt(x, f64);
    for (double part : {kHalfPiHigh, kHalfPiLow})
      rest = code.CreateFSub(rest, code.CreateFMul(turns, llvm::ConstantFP::get(f64, part)));
    Reg r = code.CreateFPTrunc(rest, f32), z = code.CreateFMul(r, r);
    Reg sine = code.CreateFMul(r, polynomial(z, {1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880}));
    Reg cosine = polynomial(z, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});

    Reg quadrant = code.CreateAdd(bitsOf(rounded), integer(quarters));
    Reg value = code.CreateSelect(code.CreateIsNull(code.CreateAnd(quadrant, 1)), sine, cosine);
    Reg sign = code.CreateShl(code.CreateLShr(quadrant, 1), 31);
    llvm::AllocaInst *result = code.variable(code.CreateBitCast(code.CreateXor(bitsOf(value), sign), f32));

    Reg isHuge = code.CreateFCmpUGE(absolute(x), real(1 << 20));
    code.branch(f32->isVectorTy() ? code.CreateOrReduce(isHuge) : isHuge,
                [&] { code.CreateStore(code.CreateSelect(isHuge, callLibm(), code.read(result)), result); });
    return code.read(result);
  }

  CodeBuilder &code;
  llvm::Type *f32, *i32;
  function_ref<Reg()> callLibm;
};

} // namespace

Reg inlineFunction(CodeBuilder &code, StringRef name, Reg x, function_ref<Reg()> callLibm) {
  auto function = llvm::StringSwitch<Reg (Functions::*)(Reg)>(name)
                      .Case("exp", &Functions::exp)
                      .Case("exp2", &Functions::exp2)
                      .Case("log", &Functions::log)
                      .Case("log2", &Functions::log2)
                      .Case("tanh", &Functions::tanh)
                      .Case("erf", &Functions::erf)
                      .Case("sin", &Functions::sin)
                      .Case("cos", &Functions::cos)
                      .Default(nullptr);
  return function ? (Functions(code, x->getType(), callLibm).*function)(x) : nullptr;
}

} // namespace mlir::tle::cpu
