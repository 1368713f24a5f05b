#include "Cpu/Elementwise.h"

#include "Cpu/Numbers.h"
#include "Cpu/VectorMath.h"
#include "Runtime/Symbols.h"

namespace mlir::tle::cpu {
namespace {

namespace Intrinsic = llvm::Intrinsic;
using llvm::Instruction;

Reg like(Reg reg, int64_t value) { return llvm::ConstantInt::getSigned(reg->getType(), value); }

/// The ops that are one LLVM instruction on two operands.
std::optional<Instruction::BinaryOps> instructionFor(StringRef name) {
  return llvm::StringSwitch<std::optional<Instruction::BinaryOps>>(name)
      .Case("addi", Instruction::Add)
      .Case("subi", Instruction::Sub)
      .Case("muli", Instruction::Mul)
      .Case("andi", Instruction::And)
      .Case("ori", Instruction::Or)
      .Case("xori", Instruction::Xor)
      .Case("addf", Instruction::FAdd)
      .Case("subf", Instruction::FSub)
      .Case("mulf", Instruction::FMul)
      .Case("divf", Instruction::FDiv)
      .Case("remf", Instruction::FRem)
      .Default(std::nullopt);
}

/// The ops that are one LLVM intrinsic on the same operands.
Intrinsic::ID intrinsicFor(StringRef name) {
  return llvm::StringSwitch<Intrinsic::ID>(name)
      .Case("maxsi", Intrinsic::smax)
      .Case("minsi", Intrinsic::smin)
      .Case("maxui", Intrinsic::umax)
      .Case("minui", Intrinsic::umin)
      .Case("absf", Intrinsic::fabs)
      .Case("ceil", Intrinsic::ceil)
      .Case("copysign", Intrinsic::copysign)
      .Case("ctpop", Intrinsic::ctpop)
      .Case("floor", Intrinsic::floor)
      .Case("fma", Intrinsic::fma)
      .Case("round", Intrinsic::round)
      .Case("roundeven", Intrinsic::rint)
      .Case("sqrt", Intrinsic::sqrt)
      .Case("trunc", Intrinsic::trunc)
      .Default(Intrinsic::not_intrinsic);
}

/// Null if the op is in neither table.
Reg applyDirect(CodeBuilder &code, StringRef name, ArrayRef<Reg> operands) {
  if (std::optional<Instruction::BinaryOps> instruction = instructionFor(name))
    return code.CreateBinOp(*instruction, operands[0], operands[1]);
  if (Intrinsic::ID intrinsic = intrinsicFor(name))
    return code.CreateIntrinsic(intrinsic, {operands[0]->getType()}, operands);
  return nullptr;
}

/// A float maximum or minimum, or null for another op. It picks one of the operands, so nothing is rounded, and takes
/// -0 to be below +0. LLVM's maxnum and minnum leave that order open.
Reg applyExtremum(CodeBuilder &code, StringRef name, Type type, Reg lhs, Reg rhs) {
  if (!llvm::is_contained({"maxnumf", "minnumf", "maximumf", "minimumf"}, name))
    return nullptr;
  bool isMax = name.starts_with("max"), ignoresNan = name.ends_with("numf");
  Reg x = widen(code, lhs, type), y = widen(code, rhs, type);
  Reg result = code.CreateSelect(isMax ? code.CreateFCmpOGT(x, y) : code.CreateFCmpOLT(x, y), lhs, rhs);
  result = code.CreateSelect(ignoresNan ? code.CreateFCmpUNO(y, y) : code.CreateFCmpUNO(x, x), lhs, result);

  // Equal operands differ at most in the sign of a zero.
  llvm::Type *bits = lhs->getType()->getWithNewType(code.getIntNTy(type.getIntOrFloatBitWidth()));
  Reg merged = code.CreateBinOp(isMax ? Instruction::And : Instruction::Or, code.CreateBitCast(lhs, bits),
                                code.CreateBitCast(rhs, bits));
  return code.CreateSelect(code.CreateFCmpOEQ(x, y), code.CreateBitCast(merged, lhs->getType()), result);
}

Reg divide(CodeBuilder &code, Instruction::BinaryOps instruction, Reg dividend, Reg divisor) {
  Reg traps = code.CreateIsNull(divisor);
  if (instruction == Instruction::SDiv || instruction == Instruction::SRem) {
    unsigned bits = dividend->getType()->getScalarSizeInBits();
    Reg lowest = llvm::ConstantInt::get(dividend->getType(), APInt::getSignedMinValue(bits));
    Reg overflows = code.CreateAnd(code.CreateICmpEQ(dividend, lowest), code.CreateICmpEQ(divisor, like(divisor, -1)));
    traps = code.CreateOr(traps, overflows);
  }
  return code.CreateBinOp(instruction, dividend, code.CreateSelect(traps, like(divisor, 1), divisor));
}

Reg shift(CodeBuilder &code, Instruction::BinaryOps instruction, Reg value, Reg amount) {
  Reg most = like(amount, value->getType()->getScalarSizeInBits() - 1), fits = code.CreateICmpULE(amount, most);
  if (instruction == Instruction::AShr)
    return code.CreateAShr(value, code.CreateSelect(fits, amount, most));
  return code.CreateSelect(fits, code.CreateBinOp(instruction, value, amount), like(value, 0));
}

/// LLVM's own saturating conversions work lane by lane on x86.
Reg saturateToInteger(CodeBuilder &code, Reg value, llvm::Type *type, bool isSigned) {
  unsigned bits = type->getScalarSizeInBits();
  double above = std::ldexp(1.0, bits - isSigned);
  auto real = [&](double number) { return llvm::ConstantFP::get(value->getType(), number); };
  Reg lowest = real(isSigned ? -above : 0);
  Reg largest = llvm::ConstantInt::get(type, isSigned ? APInt::getSignedMaxValue(bits) : APInt::getMaxValue(bits));
  value = code.CreateSelect(code.CreateFCmpUNO(value, value), real(0), value);
  value = code.CreateSelect(code.CreateFCmpOGT(value, lowest), value, lowest);
  Reg converted = isSigned ? code.CreateFPToSI(value, type) : code.CreateFPToUI(value, type);
  return code.CreateSelect(code.CreateFCmpOGE(value, real(above)), largest, converted);
}

/// The low and high halves of the full product.
Regs multiplyExtended(CodeBuilder &code, Reg lhs, Reg rhs, bool isSigned) {
  llvm::Type *type = lhs->getType();
  unsigned bits = type->getScalarSizeInBits();
  llvm::Type *wide = type->getWithNewBitWidth(2 * bits);
  Reg product = code.CreateMul(code.CreateIntCast(lhs, wide, isSigned), code.CreateIntCast(rhs, wide, isSigned));
  return {code.CreateTrunc(product, type), code.CreateTrunc(code.CreateLShr(product, bits), type)};
}

llvm::CmpInst::Predicate predicateOf(arith::CmpIOp op) {
  using llvm::CmpInst;
  constexpr CmpInst::Predicate inMlirOrder[] = {
      CmpInst::ICMP_EQ,  CmpInst::ICMP_NE,  CmpInst::ICMP_SLT, CmpInst::ICMP_SLE, CmpInst::ICMP_SGT,
      CmpInst::ICMP_SGE, CmpInst::ICMP_ULT, CmpInst::ICMP_ULE, CmpInst::ICMP_UGT, CmpInst::ICMP_UGE};
  return inMlirOrder[llvm::to_underlying(op.getPredicate())];
}

llvm::CmpInst::Predicate predicateOf(arith::CmpFOp op) {
  using llvm::CmpInst;
  constexpr CmpInst::Predicate inMlirOrder[] = {
      CmpInst::FCMP_FALSE, CmpInst::FCMP_OEQ, CmpInst::FCMP_OGT, CmpInst::FCMP_OGE,
      CmpInst::FCMP_OLT,   CmpInst::FCMP_OLE, CmpInst::FCMP_ONE, CmpInst::FCMP_ORD,
      CmpInst::FCMP_UEQ,   CmpInst::FCMP_UGT, CmpInst::FCMP_UGE, CmpInst::FCMP_ULT,
      CmpInst::FCMP_ULE,   CmpInst::FCMP_UNE, CmpInst::FCMP_UNO, CmpInst::FCMP_TRUE};
  return inMlirOrder[llvm::to_underlying(op.getPredicate())];
}

Reg callLaneByLane(CodeBuilder &code, Operation *op, StringRef name, llvm::Type *type, ArrayRef<Reg> operands) {
  if (!findSymbol(name.str().c_str()))
    throw Unsupported{op, ("a call to '" + name + "'").str()};
  if (!type->isVectorTy())
    return code.call(name, type, operands);

  auto inputs = llvm::map_to_vector(operands, [&](Reg operand) { return code.variable(operand); });
  llvm::AllocaInst *output = code.variable(type);
  code.repeat(code.index(widthOf(operands[0])), [&](Reg lane) {
    Regs arguments;
    for (llvm::AllocaInst *input : inputs) {
      llvm::Type *element = input->getAllocatedType()->getScalarType();
      arguments.push_back(code.CreateLoad(element, code.CreateGEP(element, input, lane)));
    }
    Reg result = code.call(name, type->getScalarType(), arguments);
    code.CreateStore(result, code.CreateGEP(result->getType(), output, lane));
  });
  return code.read(output);
}

/// Calls the libm function `name`, such as "expf", or inlines it.
Reg callLibrary(CodeBuilder &code, Operation *op, StringRef name, llvm::Type *type, ArrayRef<Reg> operands) {
  bool isUnaryF32 = operands.size() == 1 && operands[0]->getType() == type && type->getScalarType()->isFloatTy();
  auto callLibm = [&] { return callLaneByLane(code, op, name, type, operands); };
  Reg inlined = isUnaryF32 ? inlineFunction(code, name.drop_back(), operands[0], callLibm) : nullptr;
  return inlined ? inlined : callLibm();
}

/// Operands that are narrow floats have been widened, and `type` is widened too.
Reg applyWide(CodeBuilder &code, Operation *op, llvm::Type *type, ArrayRef<Reg> operands) {
  StringRef name = op->getName().stripDialect();
  if (Reg result = applyDirect(code, name, operands))
    return result;

  Reg x = operands.front(), y = operands.back();
  auto withFlag = [&](Intrinsic::ID id) { return code.CreateBinaryIntrinsic(id, x, code.getFalse()); };
  return llvm::TypeSwitch<Operation *, Reg>(op)
      .Case([&](arith::CmpIOp op) { return code.CreateICmp(predicateOf(op), x, y); })
      .Case([&](arith::CmpFOp op) { return code.CreateFCmp(predicateOf(op), x, y); })
      .Case([&](arith::DivSIOp) { return divide(code, Instruction::SDiv, x, y); })
      .Case([&](arith::DivUIOp) { return divide(code, Instruction::UDiv, x, y); })
      .Case([&](arith::RemSIOp) { return divide(code, Instruction::SRem, x, y); })
      .Case([&](arith::RemUIOp) { return divide(code, Instruction::URem, x, y); })
      .Case([&](arith::ShLIOp) { return shift(code, Instruction::Shl, x, y); })
      .Case([&](arith::ShRSIOp) { return shift(code, Instruction::AShr, x, y); })
      .Case([&](arith::ShRUIOp) { return shift(code, Instruction::LShr, x, y); })
      .Case<arith::ExtSIOp, arith::TruncIOp, arith::IndexCastOp>([&](auto) { return code.CreateSExtOrTrunc(x, type); })
      .Case<arith::ExtUIOp, arith::IndexCastUIOp>([&](auto) { return code.CreateZExtOrTrunc(x, type); })
      .Case<arith::ExtFOp, arith::TruncFOp>([&](auto) { return x; })
      .Case([&](arith::SIToFPOp) { return code.CreateSIToFP(x, type); })
      .Case([&](arith::UIToFPOp) { return code.CreateUIToFP(x, type); })
      .Case([&](arith::FPToSIOp) { return saturateToInteger(code, x, type, /*isSigned=*/true); })
      .Case([&](arith::FPToUIOp) { return saturateToInteger(code, x, type, /*isSigned=*/false); })
      .Case([&](arith::NegFOp) { return code.CreateFNeg(x); })
      .Case([&](math::AbsIOp) { return withFlag(Intrinsic::abs); })
      .Case([&](math::CountLeadingZerosOp) { return withFlag(Intrinsic::ctlz); })
      .Case([&](math::CountTrailingZerosOp) { return withFlag(Intrinsic::cttz); })
      .Case([&](math::RsqrtOp) {
        return code.CreateFDiv(llvm::ConstantFP::get(type, 1), code.CreateUnaryIntrinsic(Intrinsic::sqrt, x));
      })
      .Case([&](func::CallOp call) { return callLibrary(code, op, call.getCallee(), type, operands); })
      .Default([&](Operation *) {
        if (!isa<math::MathDialect>(op->getDialect()) || isa<math::FPowIOp, math::IPowIOp>(op))
          throw Unsupported{op, op->getName().getStringRef().str()};
        std::string function = isa<math::PowFOp>(op) ? "pow" : name.str();
        return callLibrary(code, op, type->getScalarType()->isFloatTy() ? function + "f" : function, type, operands);
      });
}

Rounding roundingOf(Operation *op) {
  auto truncate = dyn_cast<arith::TruncFOp>(op);
  std::optional<arith::RoundingMode> mode = truncate ? truncate.getRoundingmode() : std::nullopt;
  if (!mode || mode == arith::RoundingMode::to_nearest_even)
    return Rounding::NearestEven;
  if (mode != arith::RoundingMode::toward_zero)
    throw Unsupported{op, ("rounding " + arith::stringifyRoundingMode(*mode)).str()};
  return Rounding::TowardZero;
}

} // namespace

bool isElementwise(Operation *op) {
  if (isa<func::CallOp>(op))
    return op->getNumResults() == 1 && op->getNumOperands() > 0 &&
           llvm::none_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>);
  return op->hasTrait<OpTrait::Elementwise>() && !isa<BaseMemRefType>(op->getResult(0).getType());
}

Regs applyElementwise(CodeBuilder &code, Operation *op, Regs operands) {
  unsigned width = *llvm::max_element(llvm::map_to_vector(operands, widthOf));
  // A condition that all lanes share stays a scalar, since making a vector's mask of it takes several instructions.
  if (isa<arith::SelectOp>(op))
    return {code.CreateSelect(operands[0], code.spread(operands[1], width), code.spread(operands[2], width))};
  for (Reg &operand : operands)
    operand = code.spread(operand, width);
  Type element = getElementTypeOrSelf(op->getResult(0));
  llvm::Type *type = withWidth(registerType(code, element), width);

  if (isa<arith::BitcastOp>(op))
    return {code.CreateBitCast(operands[0], type)};
  if (isa<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(op))
    return multiplyExtended(code, operands[0], operands[1], isa<arith::MulSIExtendedOp>(op));
  if (Reg result = applyExtremum(code, op->getName().stripDialect(), element, operands.front(), operands.back()))
    return {result};

  for (auto [operand, operandType] : llvm::zip(operands, op->getOperandTypes()))
    operand = widen(code, operand, getElementTypeOrSelf(operandType));
  Reg result = applyWide(code, op, isNarrowFloat(element) ? type->getWithNewType(code.getFloatTy()) : type, operands);
  return {isa<FloatType>(element) ? roundTo(code, result, element, roundingOf(op)) : result};
}

Reg applyAtomicKind(CodeBuilder &code, arith::AtomicRMWKind kind, Type type, Reg old, Reg operand) {
  if (kind == arith::AtomicRMWKind::assign)
    return operand;
  // The kinds are named as the ops are, except that maxs, maxu, mins and minu lack the final i.
  std::string name = arith::stringifyAtomicRMWKind(kind).str();
  if (name.back() == 's' || name.back() == 'u')
    name += 'i';
  if (Reg result = applyExtremum(code, name, type, old, operand))
    return result;
  Reg result = applyDirect(code, name, {widen(code, old, type), widen(code, operand, type)});
  return isa<FloatType>(type) ? roundTo(code, result, type) : result;
}

} // namespace mlir::tle::cpu
