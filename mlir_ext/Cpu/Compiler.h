// From a module of Linalg to object code for a processor of this machine's architecture.
#ifndef TLE_CPU_COMPILER_H
#define TLE_CPU_COMPILER_H

#include "Cpu/Emitter.h"

namespace mlir::tle::cpu {

struct CompiledKernel {
  std::string llvm, object;
  int64_t scratchBytes;
  std::vector<FailureSite> sites;
};

/// This machine's triple, processor and features.
std::string describeHost();

/// Compiles the one function of `module` that has a body. An empty `processor` means this machine's own. Once
/// another thread sets `cancelled`, it hurries to its end, and fails with no diagnostic.
FailureOr<CompiledKernel> compile(ModuleOp module, StringRef processor, const std::atomic<bool> &cancelled = false);

} // namespace mlir::tle::cpu

#endif // TLE_CPU_COMPILER_H
