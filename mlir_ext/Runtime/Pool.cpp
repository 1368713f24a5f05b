#include "Runtime/Pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <pthread.h>
#include <system_error>
#include <thread>
#include <vector>

namespace mlir::tle {

class Pool {
public:
  void invite(SharedWork &job, int count, bool atOnce) {
    std::unique_lock lock(mutex);
    job.invitations += count;
    offers.insert(offers.end(), count, &job);
    grow(atOnce ? busy + offers.size() : job.invitations.load());
    hasOffers = true;
    lock.unlock();
    for (int helper = 0; helper < count; ++helper)
      offered.notify_one();
  }

  void finish(SharedWork &job, std::chrono::milliseconds interval, llvm::function_ref<void()> check) {
    std::unique_lock lock(mutex);
    withdraw(job);
    auto isDone = [&] { return job.active == 0; };
    pollBriefly(lock, isDone);
    while (!finished.wait_for(lock, interval, isDone)) {
      lock.unlock();
      check();
      lock.lock();
    }
    withdraw(job);
  }

private:
  /// Waking a sleeping thread takes about as long as a small launch, so threads poll for a while first.
  template <typename Condition>
  static void pollBriefly(std::unique_lock<std::mutex> &lock, Condition isMet) {
    if (isMet())
      return;
    lock.unlock();
    auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
    while (!isMet() && std::chrono::steady_clock::now() < deadline) {
    }
    lock.lock();
  }

  void withdraw(SharedWork &job) {
    offers.erase(std::remove(offers.begin(), offers.end(), &job), offers.end());
    hasOffers = !offers.empty();
  }

  void grow(int wanted) {
    try {
      for (; workers < wanted; ++workers)
        std::thread(&Pool::serve, this).detach();
    } catch (const std::system_error &) {
      // The process is at its limit of threads. The launch runs on those there are.
    }
  }

  void serve() {
    std::unique_lock lock(mutex);
    auto isOffered = [&] { return hasOffers.load(); };
    while (true) {
      pollBriefly(lock, isOffered);
      offered.wait(lock, isOffered);
      SharedWork *job = offers.back();
      offers.pop_back();
      hasOffers = !offers.empty();
      ++job->active;
      ++busy;
      lock.unlock();
      job->work();
      lock.lock();
      --busy;
      if (--job->active == 0)
        finished.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable offered, finished;
  /// One entry for each open invitation.
  std::vector<SharedWork *> offers;
  std::atomic<bool> hasOffers = false;
  int workers = 0, busy = 0;
};

/// Never destroyed, as its threads outlive `main`. The child of a fork has none of them, and starts afresh.
static Pool *pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

void SharedWork::invite(int count) {
  if (count > 0)
    pool->invite(*this, count, /*atOnce=*/false);
}

void SharedWork::inviteAtOnce() { pool->invite(*this, 1, /*atOnce=*/true); }

void SharedWork::finish(std::chrono::milliseconds interval, llvm::function_ref<void()> check) {
  if (invitations > 0)
    pool->finish(*this, interval, check);
}

} // namespace mlir::tle
