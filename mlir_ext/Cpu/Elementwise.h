// The ops of `arith` and `math`, and calls to libm, on scalars and vectors alike.
#ifndef TLE_CPU_ELEMENTWISE_H
#define TLE_CPU_ELEMENTWISE_H

#include "Cpu/CodeBuilder.h"

namespace mlir::tle::cpu {

/// Whether each element of the results of `op` depends only on the same element of its operands.
bool isElementwise(Operation *op);

/// Applies `op` to one register for each operand. A scalar among vectors stands for every lane.
///
/// No input traps or is undefined: division by zero gives some value, a shift by the width or more shifts every bit
/// out, and a float that an integer cannot hold saturates.
Regs applyElementwise(CodeBuilder &code, Operation *op, Regs operands);

/// What `memref.atomic_rmw` stores, given the old value.
Reg applyAtomicKind(CodeBuilder &code, arith::AtomicRMWKind kind, Type type, Reg old, Reg operand);

} // namespace mlir::tle::cpu

#endif // TLE_CPU_ELEMENTWISE_H
