// Runs the programs of a grid.
#ifndef TLE_RUNTIME_LAUNCH_H
#define TLE_RUNTIME_LAUNCH_H

#include "Runtime/Kernel.h"

#include <optional>

namespace mlir::tle {

struct Failure {
  enum Cause : int32_t { Assertion, Fault, OutOfMemory, Interrupt };

  Cause cause;
  /// Where the program was, or `kProgramDone` if that is not known.
  int32_t site;
  int32_t programId[3];
};

/// Programs start in order, with x varying fastest. The first failure stops the launch.
std::optional<Failure> launch(Kernel &kernel, const Request &request);

/// For a program that has long been waiting for another. If that one has not started, this finds it a thread.
void yieldToOtherPrograms();

/// Makes SIGINT stop the launches of this thread, which must never end, and then go on to its present handler.
void stopLaunchesOnInterrupt();

} // namespace mlir::tle

#endif // TLE_RUNTIME_LAUNCH_H
