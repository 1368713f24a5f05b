"""Keeps a program's accesses to global memory in program order, although different threads make them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, accesses_in
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import TMA_ACCESSES
from tle_codegen.gpu.stores import are_pieces_of_one_store
from tle_codegen.ir import ops
from tle_codegen.machine import Feature
from tle_codegen.schedule.pipelining import NOT_PIPELINED


def order_accesses(function: ir.Function, context: GpuContext) -> ir.Function:
    """Puts a barrier between accesses that may conflict."""
    return _Orderer(function, context).run(function)


def restrain_pipeliner(function: ir.Function, context: GpuContext) -> ir.Function:
    """Stops Triton from loading ahead in a loop that may read what it has written, or in all if stages do not fit."""
    function = ir.Rewriter().run(function)
    dependences = DependenceAnalysis(function, context.aliasing)
    for loop in (op for op in function.walk() if op.name == "scf.for"):
        if read := dependences.dependent_read(loop):
            if max(loop.attrs.get("pipeline") or 0, loop.attrs.get("num_stages") or 0) > 1:
                context.fall_back(NOT_PIPELINED, read.location)
            loop.attrs.update(pipeline=None, num_stages=1, flatten=False, warp_specialize=False)
        if not context.may_pipeline:
            loop.attrs.update(pipeline=None, num_stages=None)
    return function


class _Pending(NamedTuple):
    """An access that some thread may not have made yet: in this iteration, or in an earlier one of ``across``."""

    access: ir.Operation
    across: ir.Operation | None = None


class _Orderer(ir.Rewriter):
    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        super().__init__()
        self.context = context
        self.aliasing = AliasAnalysis(function, context.aliasing)
        self.users = function.users()
        self.barriers: set[ir.Operation] = set()
        #: What each loop leaves pending. That does not depend on what came before it, so a loop is scanned once.
        self.left_by: dict[ir.Operation, set[_Pending]] = {}
        self._scan(function.body, set())

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.barriers:
            self._barrier(op)
        new = self.clone(op)
        if op.attrs.get("warp_specialize") and self.barriers.intersection(op.regions[0].walk()):
            new.attrs["warp_specialize"] = False
            if _has_triton_roles(op):
                self.context.fall_back("the loop is not warp-specialised, because it needs a barrier", op.location)
        return new.results

    def _barrier(self, before: ir.Operation) -> None:
        """Triton pipelines no loop that has a barrier, so one that only orders stores is hidden from it."""
        loops = [outer for outer in before.ancestors() if outer.name in LOOPS]
        can_hide = self.context.architecture.has(Feature.NAMED_BARRIERS) and not any(
            map(_is_thread, before.ancestors())
        )
        if loops and can_hide and not self._reads_what_it_writes(loops[-1]):
            self.op("tt.barrier", hidden_for=self.context.threads)
        else:
            self.op("tt.barrier")
        if (self.context.options.get("num_ctas") or 1) > 1 and not self.context.has_barriers:
            self.context.fall_back("num_ctas is 1, because this has to wait for all threads", before.location)
        self.context.has_barriers = True

    def _reads_what_it_writes(self, loop: ir.Operation) -> bool:
        accesses = accesses_in(loop)
        reads, writes = filter(ops.pointers_read, accesses), filter(ops.pointers_written, accesses)
        return any(self.aliasing.may_share_tensor(*pair) for pair in itertools.product(reads, writes))

    def _scan(self, block: ir.Block, pending: set[_Pending]) -> set[_Pending]:
        for op in block.ops:
            # A conflict with what came before a loop takes one barrier, ahead of the loop.
            is_branch = op.regions and op.name not in LOOPS and op.name != "tle.concurrent"
            accesses = [] if is_branch else accesses_in(op)
            if op not in self.barriers and any(self._conflicts(old, new) for new in accesses for old in pending):
                self.barriers.add(op)
            if op in self.barriers or op.name == "tt.barrier":
                pending = set()
            if op.name in LOOPS:
                if op not in self.left_by:
                    self.left_by[op] = self._scan_loop(op)
                pending = pending | self.left_by[op]
            elif op.name in ops.CONTROL_FLOW:
                pending = set().union(*(self._scan(region, pending) for region in op.regions))
            elif op.regions:
                pending = pending.union(*(self._scan(region, pending) for region in op.regions if _is_code(op)))
            elif accesses:
                pending = pending | {_Pending(op)}
        return pending

    def _scan_loop(self, loop: ir.Operation) -> set[_Pending]:
        left: set[_Pending] = set()
        for _ in range(2):
            pending, left = {_Pending(entry.access, loop) for entry in left}, set()
            for region in loop.regions:
                pending = self._scan(region, pending)
                left |= {_Pending(entry.access) for entry in pending}
            if not left:
                break
        return left

    def _conflicts(self, pending: _Pending, later: ir.Operation) -> bool:
        earlier, across = pending
        if _by_one_thread(earlier) and _by_one_thread(later):
            return False
        if later.name in TMA_ACCESSES - {"tma.load"} and earlier.name in TMA_ACCESSES:
            return False  # One thread starts them all, and a load has ended by then.
        if across and earlier is later and any(map(_has_triton_roles, (across, *later.ancestors()))):
            return False
        if later.name in ops.ATOMICS and _by_one_thread(later) and later.attrs["sem"] in ("release", "acq_rel"):
            return True  # One thread publishes for them all.
        if not (ops.pointers_written(earlier) or ops.pointers_written(later)) or self._commute(earlier, later):
            return False
        if across is None and (are_pieces_of_one_store(earlier, later) or self._updates_in_place(earlier, later)):
            return False
        return self.aliasing.may_overlap(earlier, later, across)

    def _commute(self, first: ir.Operation, second: ir.Operation) -> bool:
        return ops.commute(first, second) and not (first.result in self.users or second.result in self.users)

    def _updates_in_place(self, load: ir.Operation, store: ir.Operation) -> bool:
        """Whether each address is loaded by one thread only, and the value stored to it waits for that load."""
        if (load.name, store.name) != ("tt.load", "tt.store") or load.operands[0] is not store.operands[0]:
            return False
        if math.prod(load.result.shape) < self.context.threads:
            return False
        return load.result in backward_slice([store.named.value], lambda value: value.defined_by(*ops.ELEMENTWISE))


def _has_triton_roles(loop: ir.Operation) -> bool:
    """Such a loop can have no barrier, so as in Triton a store is not ordered with itself in other iterations."""
    return bool(loop.attrs.get("warp_specialize")) and any(op.name == "tma.load" for op in loop.walk())


def _is_thread(op: ir.Operation) -> bool:
    return op.name not in (*LOOPS, "scf.if")


def _is_code(op: ir.Operation) -> bool:
    """Whether all threads run the op's regions together, which they do not for a combiner."""
    return op.name not in ops.PURE


def _by_one_thread(access: ir.Operation) -> bool:
    """Triton has a program's first thread make every scalar store and atomic."""
    return (access.name == "tt.store" or access.name in ops.ATOMICS) and not access.named.pointers.shape
