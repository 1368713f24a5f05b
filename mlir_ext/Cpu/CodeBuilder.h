// LLVM's IRBuilder, with structured control flow and the facts about the processor that shape the code.
#ifndef TLE_CPU_CODEBUILDER_H
#define TLE_CPU_CODEBUILDER_H

#include "Upstream.h"

namespace mlir::tle::cpu {

/// A scalar or a vector in the generated code. `Value` and `Type` are always MLIR's.
using Reg = llvm::Value *;
using Regs = SmallVector<Reg, 4>;

struct Processor {
  /// The 32-bit lanes of one vector register.
  unsigned lanes;
  unsigned vectorRegisters;
  bool convertsHalf;
  /// Whether one core writes to main memory faster when it bypasses the caches.
  bool favorsStreaming = false;
};

/// Thrown for IR that has no lowering, and reported as a diagnostic at `op`.
struct Unsupported {
  Operation *op;
  std::string reason;
};

std::optional<int64_t> constantOf(Reg reg);

/// The lanes of `reg`; 1 for a scalar.
unsigned widthOf(Reg reg);

/// A vector of `width` times `element`, or `element` itself for a width of 1.
llvm::Type *withWidth(llvm::Type *element, unsigned width);

class CodeBuilder : public llvm::IRBuilder<> {
public:
  CodeBuilder(llvm::Function *function, Processor processor);

  const Processor processor;

  llvm::Module &module() { return *function->getParent(); }
  llvm::BasicBlock *newBlock() { return llvm::BasicBlock::Create(getContext(), "", function); }

  Reg index(int64_t value) { return getInt64(value); }
  Regs indices(ArrayRef<int64_t> values);
  Reg indexVector(ArrayRef<int64_t> values);
  /// `base + factor * count` on indices, with no instruction for a 0 or a 1.
  Reg addProduct(Reg base, Reg factor, Reg count);
  /// The conjunction of two conditions, which is a constant whenever one of them settles it.
  Reg both(Reg first, Reg second);
  /// Limits a signed integer to the range from 0 to `upper`.
  Reg clamp(Reg value, Reg upper);

  /// Spreads a scalar over `width` lanes. A vector stays as it is.
  Reg spread(Reg value, unsigned width);
  /// `count` lanes of `vector` from `first` on, `step` apart; a scalar if `count` is 1.
  Reg takeLanes(Reg vector, unsigned first, unsigned count, unsigned step = 1);

  /// A mutable local, which LLVM turns into registers.
  llvm::AllocaInst *variable(llvm::Type *type);
  llvm::AllocaInst *variable(Reg initial);
  Reg read(llvm::AllocaInst *variable) { return CreateLoad(variable->getAllocatedType(), variable); }

  /// Runs `body` with each index from 0 up to `count`.
  void repeat(Reg count, function_ref<void(Reg)> body);
  /// Runs `body` at every position within `sizes`, in row-major order.
  void forEachPosition(ArrayRef<Reg> sizes, function_ref<void(Regs)> body);
  void branch(Reg condition, function_ref<void()> ifTrue, function_ref<void()> ifFalse = nullptr);
  void returnIf(Reg condition, int32_t status);

  /// Fetches a cache line for reading. Any address is allowed.
  void prefetch(Reg address);

  /// Calls a C function, whose signature follows from the arguments.
  Reg call(StringRef name, llvm::Type *result, ArrayRef<Reg> arguments);

private:
  llvm::Function *function;
};

} // namespace mlir::tle::cpu

#endif // TLE_CPU_CODEBUILDER_H
