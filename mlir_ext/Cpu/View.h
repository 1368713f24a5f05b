// Strided memory in the generated code.
#ifndef TLE_CPU_VIEW_H
#define TLE_CPU_VIEW_H

#include "Cpu/Lanes.h"

namespace mlir::tle::cpu {

inline constexpr int64_t kStreamAlignment = 64;

struct View {
  Type element;
  /// The start of the allocation or argument, from which `memref.reinterpret_cast` counts.
  Reg base;
  Reg data;
  Regs sizes;
  /// In elements.
  Regs strides;

  /// Row-major storage at `data`.
  static View dense(CodeBuilder &code, Type element, Reg data, ArrayRef<int64_t> shape);

  std::optional<SmallVector<int64_t>> staticShape() const;
  Reg address(CodeBuilder &code, ArrayRef<Reg> position) const;
  Reg load(CodeBuilder &code, const Lanes &lanes) const;
  void store(CodeBuilder &code, const Lanes &lanes, Reg value) const;
  /// Stores contiguous lanes past the caches. Their address is a multiple of `kStreamAlignment`.
  void stream(CodeBuilder &code, const Lanes &lanes, Reg value) const;

  View slice(CodeBuilder &code, ArrayRef<Reg> offsets, ArrayRef<Reg> sizes, ArrayRef<Reg> steps,
             const llvm::SmallBitVector &dropped) const;

  /// Whether the view has exactly `shape`, and consecutive elements along its inner dimension.
  Reg isFullTile(CodeBuilder &code, ArrayRef<int64_t> shape) const;
  /// This view if it is `full`, and otherwise the dense view `fallback`. Either way it can be accessed in vectors.
  View orElse(CodeBuilder &code, Reg full, const View &fallback) const;
  /// Whether the address ranges of two views that are not empty meet.
  Reg overlaps(CodeBuilder &code, const View &other) const;

  /// Copies all of this view to `target`, which does not overlap it.
  void copyTo(CodeBuilder &code, const View &target) const;
};

} // namespace mlir::tle::cpu

#endif // TLE_CPU_VIEW_H
