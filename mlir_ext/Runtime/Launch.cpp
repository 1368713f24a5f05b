#include "Runtime/Launch.h"

#include "Runtime/Guard.h"
#include "Runtime/Pool.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <thread>

namespace mlir::tle {
namespace {

using Clock = std::chrono::steady_clock;

/// Each thread's share of the grid is cut into about this many pieces: few enough that threads seldom meet at the
/// counter, and enough to even out programs of different lengths.
constexpr int64_t kPiecesPerThread = 32;
/// Less work than this is done sooner alone than by waking a helper.
constexpr auto kBrief = std::chrono::microseconds(20);
/// The most programs that can wait for each other, which is about what a GPU holds at once.
constexpr int kMaxWaitingPrograms = 1024;

/// This thread's scratch memory, grown to at least `bytes`; null if that fails.
void *scratchMemory(size_t bytes) {
  thread_local std::unique_ptr<void, decltype(&std::free)> memory(nullptr, std::free);
  thread_local size_t capacity = 0;
  if (capacity < bytes) {
    memory.reset(std::aligned_alloc(kScratchAlignment, bytes));
    capacity = memory ? bytes : 0;
  }
  return memory.get();
}

/// Saturates at a number that no launch will ever reach.
int64_t countPrograms(const Request &request) {
  return std::min(__int128{request.grid[0]} * request.grid[1] * request.grid[2], __int128{1} << 62);
}

/// Stops the launch that this thread has started.
thread_local std::atomic<bool> stopFlag;
std::atomic<bool> *stopOnInterrupt = nullptr;
struct sigaction previousInterrupt;

void onInterrupt(int number) {
  previousInterrupt.sa_handler(number);
  *stopOnInterrupt = true;
}

class Launch {
public:
  Launch(Kernel &kernel, const Request &request)
      : kernel(kernel), request(request), programs(countPrograms(request)),
        threads(std::clamp<int64_t>(programs, 1, std::max(request.threads, 1))),
        piece(kernel.needs.mayWait ? 1 : std::max<int64_t>(programs / (threads * kPiecesPerThread), 1)) {}

  std::optional<Failure> run() {
    stop = false;
    if (!kernel.wasBrief.load(std::memory_order_relaxed))
      shared.invite(threads - 1);
    start = Clock::now();
    work();
    if (threads > 1)
      kernel.wasBrief.store((Clock::now() - start) * (shared.invited() + 1) < kBrief, std::memory_order_relaxed);
    shared.finish();
    if (stop && !failure)
      return Failure{Failure::Interrupt, kProgramDone, {}};
    return failure;
  }

  void yield() {
    if (next < programs && shared.invited() < kMaxWaitingPrograms)
      shared.invite(1);
    std::this_thread::yield();
  }

  /// The launch that this thread is working on.
  static inline thread_local Launch *current = nullptr;

private:
  void work() {
    auto *scratch = static_cast<int32_t *>(scratchMemory(kernel.needs.scratchBytes));
    if (!scratch)
      return fail(Failure::OutOfMemory, kProgramDone, 0);
    *scratch = kProgramDone;
    current = this;
    volatile int64_t running = 0;
    bool survived = runGuarded([&] {
      for (int64_t first; (first = next.fetch_add(piece, std::memory_order_relaxed)) < programs && !stop;) {
        if (first > 0 && threads > 1 && shared.invited() == 0 && Clock::now() - start > kBrief)
          shared.invite(threads - 1);
        for (int64_t number = first; number < std::min(first + piece, programs) && !stop; ++number) {
          running = number;
          auto [x, y, z] = idOf(number);
          if (int32_t site = kernel.program(&request, scratch, &stop, x, y, z); site != kProgramDone)
            fail(Failure::Assertion, site, number);
        }
      }
    });
    std::atomic_thread_fence(std::memory_order_seq_cst); // for stores that bypassed the caches
    if (!survived)
      fail(Failure::Fault, *scratch, running);
  }

  std::tuple<int32_t, int32_t, int32_t> idOf(int64_t number) const {
    int64_t row = number / request.grid[0];
    return {number % request.grid[0], row % request.grid[1], row / request.grid[1]};
  }

  void fail(Failure::Cause cause, int32_t site, int64_t number) {
    auto [x, y, z] = idOf(number);
    if (!stop.exchange(true))
      failure = {cause, site, {x, y, z}};
  }

  Kernel &kernel;
  const Request &request;
  const int64_t programs, threads, piece;
  std::atomic<bool> &stop = stopFlag;
  SharedWork shared{[this] { work(); }};
  Clock::time_point start;
  std::optional<Failure> failure;
  alignas(kScratchAlignment) std::atomic<int64_t> next = 0;
};

} // namespace

std::optional<Failure> launch(Kernel &kernel, const Request &request) { return Launch(kernel, request).run(); }

void yieldToOtherPrograms() { Launch::current->yield(); }

void stopLaunchesOnInterrupt() {
  struct sigaction action;
  sigaction(SIGINT, nullptr, &action);
  bool isPlainHandler = !(action.sa_flags & SA_SIGINFO) && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  if (!isPlainHandler || action.sa_handler == onInterrupt)
    return;
  stopOnInterrupt = &stopFlag;
  previousInterrupt = action;
  action.sa_handler = onInterrupt;
  sigaction(SIGINT, &action, nullptr);
}

} // namespace mlir::tle
