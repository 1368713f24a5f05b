// Object code that has been mapped into the process.
#ifndef TLE_RUNTIME_KERNEL_H
#define TLE_RUNTIME_KERNEL_H

#include "Runtime/Program.h"

#include <string_view>

namespace mlir::tle {

class Kernel {
public:
  /// Throws std::runtime_error if `object` cannot be linked.
  explicit Kernel(std::string_view object);
  Kernel(const Kernel &) = delete;
  ~Kernel();

  Program program;
  Needs needs;
  /// Whether the latest launch was too short to be worth sharing between threads.
  std::atomic<bool> wasBrief = false;

private:
  void *image;
  size_t imageBytes;
};

} // namespace mlir::tle

#endif // TLE_RUNTIME_KERNEL_H
