#include "Runtime/Symbols.h"

#include "Runtime/Launch.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <dlfcn.h>
#include <gnu/lib-names.h>

namespace mlir::tle {
namespace {

/// Strides are in elements.
struct Plane {
  char *data;
  int64_t rowStride, columnStride;
};

template <int64_t bytes>
void copyElements(Plane target, Plane source, int64_t rows, int64_t columns) {
  // Going by bands of columns keeps a transposing copy within a few cache lines on both sides.
  constexpr int64_t band = 16;
  bool overwritesItself = target.rowStride == 0 || target.columnStride == 0;
  int64_t step = overwritesItself ? columns : band;
  for (int64_t first = 0; first < columns; first += step) {
    int64_t last = std::min(first + step, columns);
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = first; column < last; ++column)
        std::memcpy(target.data + (row * target.rowStride + column * target.columnStride) * bytes,
                    source.data + (row * source.rowStride + column * source.columnStride) * bytes, bytes);
  }
}

void copyPlane(char *targetData, int64_t targetRowStride, int64_t targetColumnStride, char *sourceData,
               int64_t sourceRowStride, int64_t sourceColumnStride, int64_t rows, int64_t columns, int64_t bytes) {
  if (columns <= 0)
    return;
  if (targetColumnStride == 1 && sourceColumnStride == 1) {
    for (int64_t row = 0; row < rows; ++row)
      std::memmove(targetData + row * targetRowStride * bytes, sourceData + row * sourceRowStride * bytes,
                   columns * bytes);
    return;
  }
  auto copy = bytes == 1   ? copyElements<1>
              : bytes == 2 ? copyElements<2>
              : bytes == 4 ? copyElements<4>
                           : copyElements<8>;
  copy({targetData, targetRowStride, targetColumnStride}, {sourceData, sourceRowStride, sourceColumnStride}, rows,
       columns);
}

} // namespace

void *findSymbol(const char *name) {
  if (std::strcmp(name, kCopyPlaneSymbol) == 0)
    return reinterpret_cast<void *>(copyPlane);
  if (std::strcmp(name, kYieldSymbol) == 0)
    return reinterpret_cast<void *>(yieldToOtherPrograms);
  if (std::strcmp(name, kShouldStopSymbol) == 0)
    return reinterpret_cast<void *>(shouldStop);
  static void *libm = dlopen(LIBM_SO, RTLD_NOW);
  return dlsym(libm, name);
}

} // namespace mlir::tle
