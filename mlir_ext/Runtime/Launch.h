// Runs the programs of a grid.
#ifndef TLE_RUNTIME_LAUNCH_H
#define TLE_RUNTIME_LAUNCH_H

#include "Runtime/Kernel.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <optional>

namespace mlir::tle {

struct Failure {
  enum Cause : int32_t { Assertion, Fault, OutOfMemory, Interrupt };

  Cause cause;
  /// Where the program was, or `kProgramDone` if that is not known.
  int32_t site;
  int32_t programId[3];
};

/// Programs start in order, with x varying fastest. The first failure stops the launch. So does `isInterrupted`, which
/// only the main thread may give, and which is called on it about every `kAlarmInterval`.
std::optional<Failure> launch(Kernel &kernel, const Request &request, llvm::function_ref<bool()> isInterrupted);

/// For a program whose alert is set. Returns whether its launch has stopped.
int32_t shouldStop();

/// Called again and again by a loop that may be waiting for another program. If the wait is long and that one has not
/// started, this finds it a thread. Returns whether there is none, and the wait can never end. `progressed` says if the
/// program did more than spin since its last call.
int32_t yieldToOtherPrograms(int32_t isFirstCall, int32_t progressed);

} // namespace mlir::tle

#endif // TLE_RUNTIME_LAUNCH_H
