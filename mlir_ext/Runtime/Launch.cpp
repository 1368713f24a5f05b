#include "Runtime/Launch.h"

#include "Runtime/Alarm.h"
#include "Runtime/Guard.h"
#include "Runtime/Pool.h"
#include "Runtime/Stalls.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

namespace mlir::tle {
namespace {

using Clock = std::chrono::steady_clock;

/// Each thread's share of the grid is cut into about this many pieces: few enough that threads seldom meet at the
/// counter, and enough to even out programs of different lengths.
constexpr int64_t kPiecesPerThread = 32;
/// Less work than this is done sooner alone than by waking a helper.
constexpr auto kBrief = std::chrono::microseconds(20);
/// How long a program spins before it yields.
constexpr auto kRound = std::chrono::microseconds(200);

struct ScratchMemory {
  /// Grows to at least `bytes`; null if that fails.
  void *reserve(size_t bytes) {
    if (!memory || capacity < bytes) {
      memory.reset(std::aligned_alloc(kScratchAlignment, bytes));
      capacity = bytes;
    }
    return memory.get();
  }

  std::unique_ptr<void, decltype(&std::free)> memory{nullptr, std::free};
  size_t capacity = 0;
};

class Launch;

/// What one thread keeps while it runs programs.
struct Worker {
  Launch *launch = nullptr;
  bool isMainThread = false;
  Clock::time_point roundStart;
  bool progressedInRound = false;
  Stalls::Record stalls;
  /// It stays from one launch to the next.
  ScratchMemory scratch;
};
thread_local Worker worker;

/// Saturates at a number that no launch will ever reach.
int64_t countPrograms(const Request &request) {
  return std::min(__int128{request.grid[0]} * request.grid[1] * request.grid[2], __int128{1} << 62);
}

class Launch {
public:
  Launch(Kernel &kernel, const Request &request, llvm::function_ref<bool()> isInterrupted)
      : kernel(kernel), request(request), isInterrupted(isInterrupted), programs(countPrograms(request)),
        threads(std::clamp<int64_t>(programs, 1, std::max(request.threads, 1))),
        piece(kernel.needs.mayWait ? 1 : std::max<int64_t>(programs / (threads * kPiecesPerThread), 1)) {}

  std::optional<Failure> run() {
    bool isMainThread = static_cast<bool>(isInterrupted);
    if (!kernel.wasBrief.load(std::memory_order_relaxed))
      shared.invite(threads - 1);
    start = Clock::now();
    work(isMainThread);
    if (threads > 1)
      kernel.wasBrief.store((Clock::now() - start) * (shared.invited() + 1) < kBrief, std::memory_order_relaxed);
    shared.finish(kAlarmInterval, [&] { shouldStop(isMainThread); });
    if (stop && !failure)
      return Failure{Failure::Interrupt, kProgramDone, {}};
    return failure;
  }

  bool shouldStop(bool isMainThread) {
    if (isMainThread && !stop) {
      restartAlarm();
      // A signal handler may launch kernels of its own.
      Worker suspended = std::exchange(worker, {});
      runUnguarded([&] {
        if (isInterrupted())
          stop = true;
      });
      worker = std::move(suspended);
    }
    return stop;
  }

  /// Whether programs have yet to start, and no thread can be added for them.
  bool isFull() const { return yields >= kMaxWaitingPrograms && next < programs; }

  bool yield(bool progressed) {
    if (next < programs) {
      if (yields++ >= kMaxWaitingPrograms)
        return stalls.report(worker.stalls, progressed, workers) && next < programs;
      shared.inviteAtOnce();
    }
    std::this_thread::yield();
    return false;
  }

private:
  void work(bool isMainThread) {
    auto *scratch = static_cast<int32_t *>(worker.scratch.reserve(kernel.needs.scratchBytes));
    if (!scratch)
      return fail(Failure::OutOfMemory, kProgramDone, 0);
    *scratch = kProgramDone;
    worker.launch = this;
    worker.isMainThread = isMainThread;
    worker.stalls = {};
    ++workers;
    const std::atomic<bool> &alert = isMainThread ? alarmFlag : stop;
    volatile int64_t running = 0;
    bool survived = runGuarded([&] {
      for (int64_t first; (first = next.fetch_add(piece, std::memory_order_relaxed)) < programs && !stop;) {
        if (first > 0 && threads > 1 && shared.invited() == 0 && Clock::now() - start > kBrief)
          shared.invite(threads - 1);
        for (int64_t number = first; number < std::min(first + piece, programs); ++number) {
          if (stop || (alert && shouldStop(isMainThread)))
            return;
          running = number;
          auto [x, y, z] = idOf(number);
          if (int32_t site = kernel.program(&request, scratch, &alert, x, y, z); site != kProgramDone)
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
    if (isInterrupted)
      alarmFlag = true;
  }

  Kernel &kernel;
  const Request &request;
  const llvm::function_ref<bool()> isInterrupted;
  const int64_t programs, threads, piece;
  std::atomic<bool> stop = false;
  std::atomic<int> workers = 0;
  /// Those made while programs had yet to start. Each of the first brings one more thread.
  std::atomic<int64_t> yields = 0;
  Stalls stalls;
  SharedWork shared{[this] { work(/*isMainThread=*/false); }};
  Clock::time_point start;
  std::optional<Failure> failure;
  alignas(kScratchAlignment) std::atomic<int64_t> next = 0;
};

} // namespace

std::optional<Failure> launch(Kernel &kernel, const Request &request, llvm::function_ref<bool()> isInterrupted) {
  catchFaults({SIGSEGV, SIGBUS});
  return Launch(kernel, request, isInterrupted).run();
}

int32_t shouldStop() { return worker.launch->shouldStop(worker.isMainThread); }

int32_t yieldToOtherPrograms(int32_t isFirstCall, int32_t progressed) {
  worker.progressedInRound |= progressed;
  bool wastesCore = !worker.progressedInRound && worker.launch->isFull();
  if (!isFirstCall && !wastesCore && Clock::now() - worker.roundStart < kRound)
    return false;
  bool isStuck = !isFirstCall && worker.launch->yield(std::exchange(worker.progressedInRound, false));
  worker.roundStart = Clock::now();
  return isStuck;
}

} // namespace mlir::tle
