// The contract between generated code and the runtime.
#ifndef TLE_RUNTIME_PROGRAM_H
#define TLE_RUNTIME_PROGRAM_H

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace mlir::tle {

/// A launch. The kernel's arguments follow it in memory, each in the low bytes of a slot of `kArgumentBytes`.
struct Request {
  int32_t grid[3];
  int32_t threads;
};
inline constexpr size_t kArgumentBytes = 8;

/// Runs one program, and returns `kProgramDone` or the number of the site at which it failed. While `alert` is set,
/// its loops ask `shouldStop` whether to give up.
using Program = int32_t (*)(const Request *request, void *scratch, const std::atomic<bool> *alert, int32_t x, int32_t y,
                            int32_t z);
enum ProgramArgument { kRequestArgument, kScratchArgument, kAlertArgument, kFirstIdArgument };
inline constexpr char kProgramSymbol[] = "program";
inline constexpr int32_t kProgramDone = -1;

/// What a kernel asks of the runtime. Its object holds this as a constant.
struct Needs {
  int64_t scratchBytes;
  /// Whether a program may wait for another, so that no thread should reserve programs ahead.
  int64_t mayWait;
};
inline constexpr char kNeedsSymbol[] = "needs";

/// The most programs that can wait for each other, which is about what a GPU holds at once.
inline constexpr int kMaxWaitingPrograms = 1024;

inline constexpr int64_t kScratchAlignment = 64;
/// Scratch memory starts with an int32, the site of the latest access to global memory.
inline constexpr int64_t kScratchHeader = kScratchAlignment;

} // namespace mlir::tle

#endif // TLE_RUNTIME_PROGRAM_H
