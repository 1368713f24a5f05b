#include "Runtime/Stalls.h"

#include <thread>
#include <utility>

namespace mlir::tle {
namespace {

/// The time that something outside the launch has to end the wait.
constexpr auto kPatience = std::chrono::seconds(4);
constexpr auto kSleep = std::chrono::milliseconds(50);

} // namespace

void Stalls::beginEpoch(bool asLastChance) {
  ++epoch;
  stalled = 0;
  isLastChance = asLastChance;
}

bool Stalls::report(Record &record, bool progressed, int threads) {
  std::unique_lock lock(mutex);
  if (progressed)
    beginEpoch(/*asLastChance=*/false);
  if (std::exchange(record.reported, epoch) != epoch)
    return false;
  if (std::exchange(record.counted, epoch) != epoch) {
    ++stalled;
    lastStall = Clock::now();
  }
  if (stalled == threads && isLastChance)
    return true;
  // The host may have released a thread since it was counted, so all are counted again.
  if (stalled == threads && Clock::now() - lastStall > kPatience)
    beginEpoch(/*asLastChance=*/true);
  lock.unlock();
  std::this_thread::sleep_for(kSleep);
  return false;
}

} // namespace mlir::tle
