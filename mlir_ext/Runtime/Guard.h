// Turns a crash into a return value, so that neither a kernel's wild pointer nor a fault in LLVM ends the process.
#ifndef TLE_RUNTIME_GUARD_H
#define TLE_RUNTIME_GUARD_H

#include "llvm/ADT/STLFunctionalExtras.h"

#include <initializer_list>

namespace mlir::tle {

/// Makes `signals` end guarded work. Others may set a handler at any time, so call this before each piece of work; it
/// costs a system call for each signal. Faults outside any guard go to the handler that this one displaced.
void catchFaults(std::initializer_list<int> signals);

/// Returns false if `work` was cut short by a fault or `abandonGuardedWork`; its destructors have then not run.
bool runGuarded(llvm::function_ref<void()> work);

/// Runs code that is not ours from within guarded work.
void runUnguarded(llvm::function_ref<void()> work);

/// Leaves the innermost `runGuarded` of this thread, if there is one.
void abandonGuardedWork();

} // namespace mlir::tle

#endif // TLE_RUNTIME_GUARD_H
