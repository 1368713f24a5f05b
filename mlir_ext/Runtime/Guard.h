// Turns a crash into a return value, so that neither a kernel's wild pointer nor a fault in LLVM ends the process.
#ifndef TLE_RUNTIME_GUARD_H
#define TLE_RUNTIME_GUARD_H

#include "llvm/ADT/STLFunctionalExtras.h"

namespace mlir::tle {

/// Returns false if `work` was cut short by a fault or `abandonGuardedWork`; its destructors have then not run.
/// Faults outside any guard go to the handlers that the process had before.
bool runGuarded(llvm::function_ref<void()> work);

/// Leaves the innermost `runGuarded` of this thread, if there is one.
void abandonGuardedWork();

} // namespace mlir::tle

#endif // TLE_RUNTIME_GUARD_H
