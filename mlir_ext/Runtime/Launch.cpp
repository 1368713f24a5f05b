#include "Runtime/Launch.h"

#include "Runtime/Guard.h"
#include "Runtime/Pool.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace mlir::tle {
namespace {

/// Each thread's share of the grid is cut into about this many pieces: few enough that threads seldom meet at the
/// counter, and enough to even out programs of different lengths.
constexpr int64_t kPiecesPerThread = 32;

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

class Launch {
public:
  Launch(const Kernel &kernel, const Request &request)
      : kernel(kernel), request(request), programs(int64_t{request.grid[0]} * request.grid[1] * request.grid[2]),
        threads(std::clamp<int64_t>(programs, 1, std::max(request.threads, 1))),
        piece(std::max<int64_t>(programs / (threads * kPiecesPerThread), 1)) {}

  std::optional<Failure> run() {
    runShared(threads - 1, [this] { work(); });
    return failure;
  }

private:
  void work() {
    auto *scratch = static_cast<int32_t *>(scratchMemory(kernel.scratchBytes));
    if (!scratch)
      return fail(Failure::OutOfMemory, kProgramDone, 0);
    *scratch = kProgramDone;
    volatile int64_t running = 0;
    bool survived = runGuarded([&] {
      for (int64_t first; (first = next.fetch_add(piece, std::memory_order_relaxed)) < programs && !stop;) {
        for (int64_t number = first; number < std::min(first + piece, programs) && !stop; ++number) {
          running = number;
          auto [x, y, z] = idOf(number);
          if (int32_t site = kernel.program(&request, scratch, &stop, x, y, z); site != kProgramDone)
            fail(Failure::Assertion, site, number);
        }
      }
    });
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

  const Kernel &kernel;
  const Request &request;
  const int64_t programs, threads, piece;
  std::atomic<bool> stop = false;
  std::optional<Failure> failure;
  alignas(kScratchAlignment) std::atomic<int64_t> next = 0;
};

} // namespace

std::optional<Failure> launch(const Kernel &kernel, const Request &request) { return Launch(kernel, request).run(); }

} // namespace mlir::tle
