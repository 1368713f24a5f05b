// The threads that help with launches.
#ifndef TLE_RUNTIME_POOL_H
#define TLE_RUNTIME_POOL_H

#include "llvm/ADT/STLFunctionalExtras.h"

#include <atomic>
#include <chrono>
#include <functional>

namespace mlir::tle {

/// Work that other threads may join. Several may be under way at once, also in the child of a fork.
class SharedWork {
public:
  explicit SharedWork(std::function<void()> work) : work(std::move(work)) {}

  /// Has `count` more threads call `work`, as they become free. A helper may invite others.
  void invite(int count);
  /// Has one more thread call `work`, even if other work keeps all threads busy.
  void inviteAtOnce();
  /// Withdraws the invitations that nobody has taken up, and waits for the helpers that have. Meanwhile, it calls
  /// `check` after each `interval`.
  void finish(std::chrono::milliseconds interval, llvm::function_ref<void()> check);

  int invited() const { return invitations; }

private:
  friend class Pool;

  std::function<void()> work;
  std::atomic<int> invitations = 0, active = 0;
};

} // namespace mlir::tle

#endif // TLE_RUNTIME_POOL_H
