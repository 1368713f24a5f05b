// Keeps loops responsive: to a launch that stops, and to the programs that they wait for.
#include "Cpu/Emitter.h"
#include "Runtime/Symbols.h"
#include "llvm/IR/MDBuilder.h"

namespace mlir::tle::cpu {
namespace {

constexpr int64_t kSpinsBeforeYield = 1 << 8;

using Values = llvm::SetVector<Value>;

void addOperands(Operation *op, Values &values) {
  op->walk([&](Operation *inner) { values.insert(inner->operand_begin(), inner->operand_end()); });
}

/// `values` and all that they are computed from within `loop`, in this iteration or an earlier one.
Values withInputs(scf::WhileOp loop, Values values) {
  for (size_t next = 0; next < values.size(); ++next) {
    Value value = values[next];
    if (!loop->isAncestor(value.getParentRegion()->getParentOp()))
      continue;
    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument)
      addOperands(value.getDefiningOp(), values);
    else if (argument.getOwner() == loop.getBeforeBody())
      values.insert(loop.getYieldOp().getOperand(argument.getArgNumber()));
    else if (argument.getOwner() == loop.getAfterBody())
      values.insert(loop.getConditionOp().getArgs()[argument.getArgNumber()]);
  }
  return values;
}

Values withInputs(scf::WhileOp loop, Value value) { return withInputs(loop, Values(&value, &value + 1)); }

/// Whether `loop` may be waiting for another program: its condition depends on memory that it reads each time.
bool polls(scf::WhileOp loop) {
  auto findRead = [](Operation *op) {
    bool reads = isa<memref::LoadOp, memref::AtomicRMWOp, memref::GenericAtomicRMWOp, bufferization::ToTensorOp>(op);
    return reads ? WalkResult::interrupt() : WalkResult::advance();
  };
  return llvm::any_of(withInputs(loop, loop.getConditionOp().getCondition()), [&](Value input) {
    Operation *op = input.getDefiningOp();
    return op && loop->isProperAncestor(op) && op->walk(findRead).wasInterrupted();
  });
}

/// What decides when `loop` ends and how it uses memory. A mere count of the spins is not among these.
Values decisiveValues(scf::WhileOp loop) {
  Values values;
  values.insert(loop.getConditionOp().getCondition());
  for (Block *block : {loop.getBeforeBody(), loop.getAfterBody()})
    for (Operation &op : block->without_terminator())
      if (!isMemoryEffectFree(&op))
        addOperands(&op, values);
  return withInputs(loop, values);
}

} // namespace

void Emitter::returnIfStopped() {
  Reg alert = code.CreateLoad(code.getInt8Ty(), program->getArg(kAlertArgument), /*isVolatile=*/true);
  llvm::BasicBlock *ask = code.newBlock(), *after = code.newBlock();
  code.CreateCondBr(code.CreateIsNotNull(alert), ask, after,
                    llvm::MDBuilder(code.getContext()).createUnlikelyBranchWeights());
  code.SetInsertPoint(ask);
  code.returnIf(code.CreateIsNotNull(code.call(kShouldStopSymbol, code.getInt32Ty(), {})), kProgramDone);
  code.CreateBr(after);
  code.SetInsertPoint(after);
}

/// Returns the count of the spins of `loop`, or null if it waits for nothing.
llvm::AllocaInst *Emitter::beginSpins(scf::WhileOp loop) {
  if (!polls(loop))
    return nullptr;
  if (!progressed)
    progressed = code.variable(code.getInt1Ty());
  code.CreateStore(code.getTrue(), progressed);
  spinningLoops.push_back(loop);
  return code.variable(code.index(0));
}

/// Ends an iteration. Now and then it lets the programs run that the loop may be waiting for.
void Emitter::spin(llvm::AllocaInst *spins) {
  scf::WhileOp loop = spinningLoops.back();
  Values decisive = decisiveValues(loop);
  for (auto [before, next] : llvm::zip(loop.getBeforeArguments(), loop.getYieldOp().getOperands())) {
    if (!decisive.contains(before))
      continue;
    if (!isa<ShapedType>(before.getType()))
      noteChange(scalars[before], scalars[next]);
    else if (withInputs(loop, next).contains(before))
      code.CreateStore(code.getTrue(), progressed);
  }

  Reg count = code.CreateAdd(code.read(spins), code.index(1));
  code.CreateStore(count, spins);
  code.branch(code.CreateIsNull(code.CreateAnd(count, kSpinsBeforeYield - 1)), [&] {
    Reg isFirst = code.CreateICmpEQ(count, code.index(kSpinsBeforeYield));
    Reg isStuck = code.call(
        kYieldSymbol, code.getInt32Ty(),
        {code.CreateZExt(isFirst, code.getInt32Ty()), code.CreateZExt(code.read(progressed), code.getInt32Ty())});
    std::string message = "every running program is waiting, and no other can start: the CPU runs about " +
                          std::to_string(kMaxWaitingPrograms) + " programs at once, so use a smaller grid";
    code.returnIf(code.CreateIsNotNull(isStuck), addSite("deadlock", message, loop.getLoc()));
    code.CreateStore(code.getFalse(), progressed);
  });
}

void Emitter::endSpins() {
  spinningLoops.pop_back();
  code.CreateStore(code.getTrue(), progressed);
}

void Emitter::noteChange(Reg before, Reg after) {
  if (spinningLoops.empty())
    return;
  llvm::Type *bits = code.getIntNTy(before->getType()->getScalarSizeInBits());
  Reg differs = code.CreateICmpNE(code.CreateBitCast(before, bits), code.CreateBitCast(after, bits));
  code.CreateStore(code.CreateOr(code.read(progressed), differs), progressed);
}

/// A write is progress unless its buffer lasts for one iteration. Atomics compare the values instead.
void Emitter::noteWrites(Operation *op) {
  auto effects = dyn_cast<MemoryEffectOpInterface>(op);
  if (spinningLoops.empty() || !effects || isa<memref::AtomicRMWOp, memref::GenericAtomicRMWOp>(op))
    return;
  for (Value operand : op->getOperands()) {
    if (!isa<MemRefType>(operand.getType()) || !effects.getEffectOnValue<MemoryEffects::Write>(operand))
      continue;
    Value allocation = allocationOf(operand);
    if (!allocation || !spinningLoops.back()->isAncestor(allocation.getDefiningOp()))
      code.CreateStore(code.getTrue(), progressed);
  }
}

} // namespace mlir::tle::cpu
