// The functions that generated code may call: ours, and those of libm and libc.
#ifndef TLE_RUNTIME_SYMBOLS_H
#define TLE_RUNTIME_SYMBOLS_H

namespace mlir::tle {

/// Copies a matrix: (target, its two strides, source, its two strides, rows, columns, bytes per element).
inline constexpr char kCopyPlaneSymbol[] = "tle.copy_plane";
/// See `yieldToOtherPrograms`.
inline constexpr char kYieldSymbol[] = "tle.yield";
/// See `shouldStop`.
inline constexpr char kShouldStopSymbol[] = "tle.should_stop";

/// Null if there is no such function.
void *findSymbol(const char *name);

} // namespace mlir::tle

#endif // TLE_RUNTIME_SYMBOLS_H
