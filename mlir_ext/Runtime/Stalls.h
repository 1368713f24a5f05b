// Finds out that all the threads of a launch are spinning, and that none of them can end another's wait.
#ifndef TLE_RUNTIME_STALLS_H
#define TLE_RUNTIME_STALLS_H

#include <chrono>
#include <cstdint>
#include <mutex>

namespace mlir::tle {

/// An epoch lasts until some thread reports progress. A thread that spins for a whole round within one is stalled.
class Stalls {
public:
  /// The epochs in which one thread last reported, and was last counted as stalled.
  struct Record {
    int64_t reported = -1, counted = -1;
  };

  /// Ends a thread's round of spins, and returns whether all `threads` have long been stalled. A stalled thread sleeps
  /// a while, to leave the cores to those that work.
  bool report(Record &record, bool progressed, int threads);

private:
  using Clock = std::chrono::steady_clock;

  void beginEpoch(bool asLastChance);

  std::mutex mutex;
  int64_t epoch = 0;
  int stalled = 0;
  Clock::time_point lastStall;
  /// Whether this epoch began because the last one had stalled for too long.
  bool isLastChance = false;
};

} // namespace mlir::tle

#endif // TLE_RUNTIME_STALLS_H
