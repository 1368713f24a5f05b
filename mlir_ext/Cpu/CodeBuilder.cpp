#include "Cpu/CodeBuilder.h"

#include "llvm/Analysis/VectorUtils.h"

namespace mlir::tle::cpu {

std::optional<int64_t> constantOf(Reg reg) {
  if (auto *constant = dyn_cast<llvm::ConstantInt>(reg))
    return constant->getSExtValue();
  return std::nullopt;
}

unsigned widthOf(Reg reg) {
  auto *vector = dyn_cast<llvm::FixedVectorType>(reg->getType());
  return vector ? vector->getNumElements() : 1;
}

llvm::Type *withWidth(llvm::Type *element, unsigned width) {
  return width == 1 ? element : llvm::FixedVectorType::get(element, width);
}

CodeBuilder::CodeBuilder(llvm::Function *function, Processor processor)
    : IRBuilder(function->getContext()), processor(processor), function(function) {
  SetInsertPoint(newBlock());
}

Regs CodeBuilder::indices(ArrayRef<int64_t> values) {
  return llvm::map_to_vector<4>(values, [&](int64_t value) { return index(value); });
}

Reg CodeBuilder::indexVector(ArrayRef<int64_t> values) {
  return llvm::ConstantDataVector::get(getContext(), SmallVector<uint64_t>(values));
}

Reg CodeBuilder::addProduct(Reg base, Reg factor, Reg count) {
  if (constantOf(factor) == 0 || constantOf(count) == 0)
    return base;
  Reg product = constantOf(factor) == 1 ? count : constantOf(count) == 1 ? factor : CreateMul(factor, count);
  return constantOf(base) == 0 ? product : CreateAdd(base, product);
}

Reg CodeBuilder::both(Reg first, Reg second) {
  if (first == getFalse() || second == getTrue())
    return first;
  return second == getFalse() || first == getTrue() ? second : CreateAnd(first, second);
}

Reg CodeBuilder::clamp(Reg value, Reg upper) {
  Reg zero = llvm::Constant::getNullValue(value->getType());
  value = CreateSelect(CreateICmpSLT(value, upper), value, upper);
  return CreateSelect(CreateICmpSGT(value, zero), value, zero);
}

Reg CodeBuilder::spread(Reg value, unsigned width) {
  return widthOf(value) == width ? value : CreateVectorSplat(width, value);
}

Reg CodeBuilder::takeLanes(Reg vector, unsigned first, unsigned count, unsigned step) {
  if (count == 1)
    return CreateExtractElement(vector, first);
  return CreateShuffleVector(vector, llvm::createStrideMask(first, step, count));
}

llvm::AllocaInst *CodeBuilder::variable(llvm::Type *type) {
  llvm::BasicBlock &entry = function->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

llvm::AllocaInst *CodeBuilder::variable(Reg initial) {
  llvm::AllocaInst *result = variable(initial->getType());
  CreateStore(initial, result);
  return result;
}

void CodeBuilder::repeat(Reg count, function_ref<void(Reg)> body) {
  if (constantOf(count) == 1)
    return body(index(0));
  branch(CreateICmpSGT(count, index(0)), [&] {
    llvm::BasicBlock *before = GetInsertBlock(), *start = newBlock();
    CreateBr(start);
    SetInsertPoint(start);
    llvm::PHINode *counter = CreatePHI(getInt64Ty(), 2);
    counter->addIncoming(index(0), before);
    body(counter);
    Reg next = CreateNSWAdd(counter, index(1));
    counter->addIncoming(next, GetInsertBlock());
    llvm::BasicBlock *after = newBlock();
    CreateCondBr(CreateICmpNE(next, count), start, after);
    SetInsertPoint(after);
  });
}

void CodeBuilder::forEachPosition(ArrayRef<Reg> sizes, function_ref<void(Regs)> body) {
  if (sizes.empty())
    return body({});
  // A sort has a dozen dimensions of size 2. One loop over all the outer ones compiles far sooner than a nest.
  if (sizes.size() > 2 && llvm::all_of(sizes, [](Reg size) { return constantOf(size).has_value(); })) {
    Reg total = index(1);
    for (Reg size : sizes)
      total = CreateMul(total, size);
    return repeat(total, [&](Reg flat) {
      Regs position(sizes.size(), index(0));
      for (size_t dim : llvm::reverse(llvm::seq(sizes.size()))) {
        if (constantOf(sizes[dim]) == 1)
          continue;
        position[dim] = CreateURem(flat, sizes[dim]);
        flat = CreateUDiv(flat, sizes[dim]);
      }
      body(position);
    });
  }
  forEachPosition(sizes.drop_back(), [&](Regs position) {
    repeat(sizes.back(), [&](Reg last) {
      position.push_back(last);
      body(position);
    });
  });
}

void CodeBuilder::branch(Reg condition, function_ref<void()> ifTrue, function_ref<void()> ifFalse) {
  if (std::optional<int64_t> known = constantOf(condition)) {
    if (function_ref<void()> taken = *known ? ifTrue : ifFalse)
      taken();
    return;
  }
  llvm::BasicBlock *first = newBlock(), *after = newBlock(), *second = ifFalse ? newBlock() : after;
  CreateCondBr(condition, first, second);
  for (auto [block, body] : {std::pair(first, ifTrue), std::pair(second, ifFalse)}) {
    if (!body)
      continue;
    SetInsertPoint(block);
    body();
    CreateBr(after);
  }
  SetInsertPoint(after);
}

void CodeBuilder::returnIf(Reg condition, int32_t status) {
  llvm::BasicBlock *leave = newBlock(), *stay = newBlock();
  CreateCondBr(condition, leave, stay);
  SetInsertPoint(leave);
  CreateRet(getInt32(status));
  SetInsertPoint(stay);
}

void CodeBuilder::prefetch(Reg address) {
  Reg forWriting = getInt32(0), locality = getInt32(2), isData = getInt32(1);
  CreateIntrinsic(llvm::Intrinsic::prefetch, {getPtrTy()}, {address, forWriting, locality, isData});
}

Reg CodeBuilder::call(StringRef name, llvm::Type *result, ArrayRef<Reg> arguments) {
  auto types = llvm::map_to_vector(arguments, [](Reg argument) { return argument->getType(); });
  return CreateCall(module().getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)), arguments);
}

} // namespace mlir::tle::cpu
