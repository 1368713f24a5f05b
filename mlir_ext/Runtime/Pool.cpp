#include "Runtime/Pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <pthread.h>
#include <system_error>
#include <thread>
#include <vector>

namespace mlir::tle {
namespace {

/// Waking a sleeping thread takes about as long as a small launch, so threads poll for a while first.
template <typename Condition>
void pollBriefly(Condition isMet) {
  auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  while (!isMet() && std::chrono::steady_clock::now() < deadline) {
  }
}

class Pool {
public:
  void run(int helpers, llvm::function_ref<void()> work) {
    Job job{work};
    std::unique_lock lock(mutex);
    grow(helpers);
    offers.insert(offers.end(), helpers, &job);
    hasOffers = true;
    lock.unlock();
    for (int helper = 0; helper < helpers; ++helper)
      offered.notify_one();

    work();

    lock.lock();
    offers.erase(std::remove(offers.begin(), offers.end(), &job), offers.end());
    hasOffers = !offers.empty();
    auto isFinished = [&] { return job.active == 0; };
    await(lock, finished, isFinished);
  }

private:
  struct Job {
    llvm::function_ref<void()> work;
    std::atomic<int> active = 0;
  };

  template <typename Condition>
  static void await(std::unique_lock<std::mutex> &lock, std::condition_variable &change, Condition isMet) {
    if (isMet())
      return;
    lock.unlock();
    pollBriefly(isMet);
    lock.lock();
    change.wait(lock, isMet);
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
    while (true) {
      await(lock, offered, [&] { return hasOffers.load(); });
      Job *job = offers.back();
      offers.pop_back();
      hasOffers = !offers.empty();
      ++job->active;
      lock.unlock();
      job->work();
      lock.lock();
      if (--job->active == 0)
        finished.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable offered, finished;
  /// One entry for each helper that a job still wants.
  std::vector<Job *> offers;
  std::atomic<bool> hasOffers = false;
  int workers = 0;
};

/// Never destroyed, as its threads outlive `main`. The child of a fork has none of them, and starts afresh.
Pool *pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

} // namespace

void runShared(int helpers, llvm::function_ref<void()> work) {
  if (helpers > 0)
    pool->run(helpers, work);
  else
    work();
}

} // namespace mlir::tle
