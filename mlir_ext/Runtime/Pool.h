// The threads that help with launches.
#ifndef TLE_RUNTIME_POOL_H
#define TLE_RUNTIME_POOL_H

#include "llvm/ADT/STLFunctionalExtras.h"

namespace mlir::tle {

/// Runs `work` on this thread, and on up to `helpers` others that become free before this thread is done with it.
/// Returns when all have finished. It may be called from several threads at once, and in the child of a fork.
void runShared(int helpers, llvm::function_ref<void()> work);

} // namespace mlir::tle

#endif // TLE_RUNTIME_POOL_H
