#include "Runtime/Alarm.h"

#include <pthread.h>
#include <system_error>
#include <thread>

namespace mlir::tle {
namespace {

std::atomic<bool> isTiming = false;

void ring() {
  isTiming = false;
  alarmFlag = true;
}

/// The child of a fork has no timing thread.
[[maybe_unused]] const int registered = pthread_atfork(nullptr, nullptr, ring);

} // namespace

alignas(64) std::atomic<bool> alarmFlag = true;

void restartAlarm() {
  alarmFlag = false;
  if (isTiming.exchange(true))
    return;
  try {
    std::thread([] {
      std::this_thread::sleep_for(kAlarmInterval);
      ring();
    }).detach();
  } catch (const std::system_error &) {
    ring(); // The process is at its limit of threads, so every chance to look is taken.
  }
}

} // namespace mlir::tle
