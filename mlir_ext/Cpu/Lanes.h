// Which elements of a tensor a vector holds, and loops over a tensor a vector at a time.
#ifndef TLE_CPU_LANES_H
#define TLE_CPU_LANES_H

#include "Cpu/CodeBuilder.h"

namespace mlir::tle::cpu {

/// For each dimension of one tensor, the dimension of another that indexes it. Where there is none the index is 0.
using Dims = SmallVector<std::optional<unsigned>>;

/// A small box of elements that starts at `position`, in row-major order. Without axes it is a single element.
struct Lanes {
  struct Axis {
    /// Absent where the same elements repeat.
    std::optional<unsigned> dim;
    int64_t count, step = 1;

    bool operator<(const Axis &other) const {
      return std::tie(dim, count, step) < std::tie(other.dim, other.count, other.step);
    }
  };

  Regs position;
  SmallVector<Axis, 1> axes = {};

  static Lanes along(Regs position, unsigned dim, int64_t count) { return {std::move(position), {{dim, count}}}; }

  unsigned width() const;
  bool varyIn(unsigned dim) const;
  /// How far each lane lies beyond `position` in `dim`.
  SmallVector<int64_t> offsets(unsigned dim) const;
  /// The index of each lane in `dim`; a scalar if they all agree.
  Reg indices(CodeBuilder &code, unsigned dim) const;
  /// The corresponding lanes of a tensor that `dims` of ours index; a single element if they all agree.
  Lanes project(CodeBuilder &code, const Dims &dims) const;

  bool operator<(const Lanes &other) const { return std::tie(position, axes) < std::tie(other.position, other.axes); }
};

/// The last dimension whose size is not 1, along which dense storage is contiguous; 0 if there is none.
unsigned innerDim(ArrayRef<int64_t> shape);

/// Covers `shape` in row-major order with at most `width` lanes at a time. Very short rows are taken several at once.
void forEachLanes(CodeBuilder &code, ArrayRef<int64_t> shape, unsigned width, function_ref<void(const Lanes &)> body);

} // namespace mlir::tle::cpu

#endif // TLE_CPU_LANES_H
