// Runs the programs of a grid.
#ifndef TLE_RUNTIME_LAUNCH_H
#define TLE_RUNTIME_LAUNCH_H

#include "Runtime/Kernel.h"

#include <optional>

namespace mlir::tle {

struct Failure {
  enum Cause : int32_t { Assertion, Fault, OutOfMemory };

  Cause cause;
  /// Where the program was, or `kProgramDone` if it had got nowhere.
  int32_t site;
  int32_t programId[3];
};

/// Programs start in order, with x varying fastest. The first failure stops the launch.
std::optional<Failure> launch(const Kernel &kernel, const Request &request);

} // namespace mlir::tle

#endif // TLE_RUNTIME_LAUNCH_H
