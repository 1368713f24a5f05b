// Object code that has been mapped into the process.
#ifndef TLE_RUNTIME_KERNEL_H
#define TLE_RUNTIME_KERNEL_H

#include "Runtime/Program.h"

#include <string_view>

namespace mlir::tle {

class Kernel {
public:
  /// Throws std::runtime_error if `object` cannot be linked.
  Kernel(std::string_view object, size_t scratchBytes);
  Kernel(const Kernel &) = delete;
  ~Kernel();

  Program program;
  const size_t scratchBytes;

private:
  void *image;
  size_t imageBytes;
};

} // namespace mlir::tle

#endif // TLE_RUNTIME_KERNEL_H
