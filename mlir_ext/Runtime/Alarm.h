// Tells the main thread when to look for signals. It needs no signal handler, which others could replace.
#ifndef TLE_RUNTIME_ALARM_H
#define TLE_RUNTIME_ALARM_H

#include <atomic>
#include <chrono>

namespace mlir::tle {

inline constexpr auto kAlarmInterval = std::chrono::milliseconds(100);

extern std::atomic<bool> alarmFlag;

/// Clears `alarmFlag`, and has it set again within `kAlarmInterval`.
void restartAlarm();

} // namespace mlir::tle

#endif // TLE_RUNTIME_ALARM_H
