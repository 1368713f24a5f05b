// When ops run and when they write memory: what it takes to tell whether a tensor may share storage with a memref.
#ifndef TLE_ANALYSIS_TIMELINE_H
#define TLE_ANALYSIS_TIMELINE_H

#include "Upstream.h"

namespace mlir::tle {

/// The allocation that `memref` is a view of; null for global memory and for a memref that control flow has chosen.
Value allocationOf(Value memref);

/// The ops that use `memref` or a view of it, other than to make a view.
SmallVector<Operation *> usersThroughViews(Value memref);

/// Whether two memrefs may share an element.
bool mayOverlap(Value first, Value second);

/// A position in program order. An op with regions spans the moments of the ops inside it.
using Moment = unsigned;

class Timeline {
public:
  explicit Timeline(Operation *root);

  Moment begin(Operation *op) const { return spans.lookup(op).first; }
  Moment end(Operation *op) const { return spans.lookup(op).second; }

  /// The outermost op that runs `reader` repeatedly for one `value`; null if there is none.
  static Operation *repeater(Value value, Operation *reader);

  /// The moment until which `reader` needs `value`. A loop in between needs it until that loop ends.
  Moment neededUntil(Value value, Operation *reader) const;

  /// Whether anything after `after`, up to and including `until`, may write to `memref`. An unregistered op is taken
  /// to write to its memref operands.
  bool mayWrite(Value memref, Moment after, Moment until) const;

private:
  struct Write {
    Moment moment;
    Value memref;
  };

  void recordWrites(Operation *op, Moment moment);

  DenseMap<Operation *, std::pair<Moment, Moment>> spans;
  std::vector<Write> writes;
};

} // namespace mlir::tle

#endif // TLE_ANALYSIS_TIMELINE_H
