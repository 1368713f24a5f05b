"""Lists the instructions that blocks issue, by running only the ops that decide them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tle_codegen import mlir_text as mlir
from tle_codegen.ascend.final_ir import ACCESSES
from tle_codegen.ascend.simulator.elements import element_of
from tle_codegen.ascend.simulator.flags import FlagCounter
from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.simulator.machine import Block, Core, Launch
from tle_codegen.ascend.simulator.memory import Memref
from tle_codegen.ascend.simulator.ops.sync import ALL_BLOCKS, flag_mode
from tle_codegen.ascend.simulator.ordering import Clock
from tle_codegen.ascend.simulator.program import Step, Translator, decode

from .instructions import BlockTrace, Instruction, Segment
from .relevance import WORKSPACE, DataFlow, Relevance, is_global, only_computes, written_by
from .sites import Site, Sites, geometry

#: What orders and shapes the writes of one core that another reads.
_COOPERATION = ("hivm.hir.sync_block_set", "hivm.hir.sync_block_wait", "hivm.hir.set_ctrl")


class _TracedCore(Core):
    """Keeps no clocks and finds no races, since most of its ops are left out."""

    block: TracedBlock

    def __init__(self, block: TracedBlock, position: int) -> None:
        super().__init__(block, position)
        self.trace: list[Segment] = []

    def issue(self, op: mlir.Op, pipe: str) -> None:
        self.block.simulated_accesses += 1

    def window(self, op: mlir.Op, view: Memref, writes: bool) -> None:
        pass

    def read(self, view: Memref) -> np.ndarray:
        return view.read(view.span())

    def write(self, view: Memref, values: Any) -> None:
        span = view.span()
        if view.buffer.is_global:
            self._publish(view, span, values)
        view.write(span, values)

    def _publish(self, view: Memref, span: tuple[int, int], values: Any) -> None:
        place = view.buffer.memory[slice(*span)] if view.element.bits == 1 else view.stored()
        self.block.overwritten.append((place, place.copy()))
        super()._publish(view, span, values)

    def wait_event(self, source: str, target: str, event: int) -> None:
        pass


class _UnlimitedCounter(FlagCounter):
    def set(self, op: mlir.Op, clock: Clock) -> None:
        pass

    def take(self) -> None:
        pass


class TracedBlock(Block):
    """``overwritten`` collects each part of global memory that it writes, with what was there."""

    def __init__(self, launch: Launch, index: int, overwritten: list[tuple[np.ndarray, np.ndarray]]) -> None:
        super().__init__(launch, index)
        self.overwritten = overwritten
        self.simulated_accesses = 0

    def _new_core(self, position: int) -> Core:
        return _TracedCore(self, position)

    def counter(self, sender: Core, receiver: Core, flag: int) -> FlagCounter:
        return _UnlimitedCounter("", receiver._scalar)

    @property
    def trace(self) -> BlockTrace:
        return tuple(tuple(core.trace) for core in self.cores if isinstance(core, _TracedCore))


class _Segments(dict[tuple[Any, ...], Segment]):
    """The segments that end with one op, by the inputs of its site."""

    def __init__(self, core: str, before: Sequence[Instruction], op: mlir.Op, site: Site) -> None:
        super().__init__()
        self._make = lambda inputs: Segment(core, [*before, *_issued(op, site, inputs)])

    def __missing__(self, inputs: tuple[Any, ...]) -> Segment:
        segment = self[inputs] = self._make(inputs)
        return segment


def _issued(op: mlir.Op, site: Site, inputs: Iterable[Any] = ()) -> list[Instruction]:
    return [instruction._replace(op=op) for instruction in site.instructions(*inputs)]


def _integer_load(general: Callable[..., Any]) -> Step:
    """A gather reads each of its indices from one view of UB, which is looked up once."""
    seen: list[Any] = [None, None]

    def load(core: Core, view: Memref, *indices: int) -> Any:
        if view is not seen[0]:
            seen[:] = view, core.read(view)
        try:
            return seen[1].item(indices)
        except IndexError:
            return general(core, view, *indices)

    return Step(load, takes_core=True, has_effects=True)


class _TraceTranslator(Translator):
    def __init__(self, entry: mlir.Op, core: str, sites: Mapping[mlir.Op, Site], relevance: Relevance) -> None:
        super().__init__(entry)
        self._core, self._sites, self._relevance = core, sites, relevance
        self._globals["geometry"] = geometry
        #: Instructions that are issued whatever the operands, since the last line that records any.
        self._pending: list[Instruction] = []

    def _prologue(self) -> None:
        self._write("record = core.trace.append")

    def _flush(self) -> None:
        if self._pending:
            self._write(f"record({self._bound(Segment(self._core, self._pending))})")
            self._pending = []

    def _block(self, block: mlir.Block) -> None:
        super()._block(block)
        self._flush()

    def _assign(self, targets: Sequence[mlir.Value], sources: Sequence[mlir.Value]) -> None:
        pairs = [(target, source) for target, source in zip(targets, sources) if target in self._relevance.values]
        super()._assign([target for target, _ in pairs], [source for _, source in pairs])

    def _translate(self, op: mlir.Op) -> None:
        site, relevance = self._sites[op], self._relevance
        if site.inputs:
            inputs = "".join(f"{form.format(self._name(value))}, " for value, form in site.inputs)
            self._write(f"record({self._bound(_Segments(self._core, self._pending, op, site))}[{inputs}])")
            self._pending = []
        else:
            self._pending += _issued(op, site)
        if op.regions and (op in relevance.ops or not only_computes(op)):
            self._flush()
            super()._translate(op)
        elif not op.regions and (step := decode(op)) and (op in relevance.ops or self._cooperates(op)):
            self._step(op, _integer_load(step.function) if _loads_local_integer(op) else step)

    def _cooperates(self, op: mlir.Op) -> bool:
        return bool(self._relevance.written) and op.name in _COOPERATION


def _loads_local_integer(op: mlir.Op) -> bool:
    if op.name != "memref.load" or is_global(op.operands[0]):
        return False
    return element_of(op.results[0].type).name in ("i8", "i16", "i32", "i64")


class Tracer:
    """For the launches of a kernel whose arguments share memory as ``storages`` says."""

    def __init__(self, kernel: Kernel, storages: Mapping[int, int]) -> None:
        flow = DataFlow([*kernel.entries.values()])
        described = Sites(flow, kernel.chip)
        sites = {op: described.of(op, core) for core, entry in kernel.entries.items() for op in entry.walk()}
        relevance = Relevance(flow, [value for site in sites.values() for value, _ in site.inputs], storages)
        self.programs = {
            core: _TraceTranslator(entry, core, sites, relevance).translate() for core, entry in kernel.entries.items()
        }
        barrier = any(op.name == _COOPERATION[0] and flag_mode(op) == ALL_BLOCKS for op in flow.ops)
        polls = relevance.written - {WORKSPACE} and any(op.name == "scf.while" for op in flow.ops)
        #: Whether what a block issues may depend on another block's stores, so that none can be left out.
        self.needs_all_blocks = bool(polls or (barrier and relevance.written))
        #: Whether all blocks issue the same instructions.
        self.is_uniform = not relevance.written and all(op.name != "hivm.hir.get_block_idx" for op in relevance.ops)
        #: The arguments that any block may write, and those that it may read.
        self.outputs: set[int | None] = set()
        self.inputs: set[int | None] = set()
        for op in flow.ops:
            for view in filter(is_global, op.operands if op.name in ACCESSES else ()):
                (self.outputs if view in written_by(op) else self.inputs).update(flow.arguments(view))


@contextmanager
def restoring() -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
    """A list for ``TracedBlock``, by which the tensors get their contents back at the end."""
    overwritten: list[tuple[np.ndarray, np.ndarray]] = []
    try:
        yield overwritten
    finally:
        for place, contents in reversed(overwritten):
            place[...] = contents
