// Places tiles and buffers in the scratch memory that each thread keeps for the program it runs.
#ifndef TLE_CPU_SCRATCH_H
#define TLE_CPU_SCRATCH_H

#include "Analysis/Timeline.h"
#include "Runtime/Program.h"

#include <list>

namespace mlir::tle::cpu {

struct Slot {
  int64_t offset, bytes;
  /// The last moment at which the slot is in use.
  Moment until;
};

/// First fit, as ops are emitted in program order. A slot stays valid until `release` passes its `until`.
class Scratch {
public:
  Slot *allocate(int64_t bytes, Moment until) {
    bytes = llvm::alignTo(bytes, kScratchAlignment);
    int64_t offset = kScratchHeader;
    auto next = live.begin();
    for (; next != live.end() && next->offset - offset < bytes; ++next)
      offset = next->offset + next->bytes;
    peak = std::max(peak, offset + bytes);
    return &*live.insert(next, {offset, bytes, until});
  }

  void release(Moment now) {
    live.remove_if([&](const Slot &slot) { return slot.until < now; });
  }

  int64_t size() const { return peak; }

private:
  /// Sorted by offset.
  std::list<Slot> live;
  int64_t peak = kScratchHeader;
};

} // namespace mlir::tle::cpu

#endif // TLE_CPU_SCRATCH_H
