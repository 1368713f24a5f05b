"""Computes a slice from slices of what made the tensor, so that no data has to move between elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tle_codegen import ir
from tle_codegen.analysis.axes import reshape_groups
from tle_codegen.analysis.integers import alignment_of, power_of_two_in
from tle_codegen.analysis.slice_ranges import Span, Window, sizes_of, window_of
from tle_codegen.ir import ops

#: How many producers are looked through, which keeps the recursion shallow.
_DEPTH = 100

_Part = tuple[ir.Value, Window]
#: Says of a load whether it would read the same at any later point of the kernel.
Repeatable = Callable[[ir.Operation], bool]


def push_slices(function: ir.Function, repeatable: Repeatable | None = None) -> ir.Function:
    """Pushes slices into ranges, broadcasts, elementwise ops and earlier insertions. Run ``simplify`` afterwards.

    With ``repeatable``, a slice of a load becomes a smaller load too: next to the old one if its offsets are constant,
    and otherwise in the slice's place, if the load is repeatable.
    """
    return SlicePusher(repeatable).run(function)


def _is_constant(window: Window) -> bool:
    return all(isinstance(span.offset, int) for span in window)


def _is_whole(value: ir.Value, window: Window) -> bool:
    return all(span.covers(size) for span, size in zip(window, value.shape))


class SlicePusher(ir.Rewriter):
    """Apart from :meth:`rewrite`, its methods look at the new function."""

    def __init__(self, repeatable: Repeatable | None) -> None:
        super().__init__()
        self.repeatable = repeatable
        self.repeatable_loads: set[ir.Operation] = set()
        self.known_moves: dict[_Part, frozenset[_Part]] = {}
        self.constant_parts: dict[_Part, ir.Value] = {}
        #: Parts at run-time offsets stand where the slice stood, and serve no other slice.
        self.local_parts: dict[_Part, ir.Value] = {}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        new = self.clone(op)
        if op.name == "tt.load" and self.repeatable and self.repeatable(op):
            self.repeatable_loads.add(new)
        if op.name == "tle.insert_slice" and _is_whole(new.operands[0], window_of(new)):
            return [new.operands[1]]
        if op.name not in ("tle.extract_slice", "tle.extract_element"):
            return new.results
        source, window = new.operands[0], window_of(new)
        if self.moved(source, window) == {(source, window)}:
            return new.results
        self.local_parts = {}
        part = self.part(source, window)
        return [part if op.result.shape else self.value("tt.unsplat", [self.reshape(part, [1])], part.element)]

    def moved(self, value: ir.Value, window: Window, depth: int = 0) -> frozenset[_Part]:
        """The slices that remain if this one is pushed as far as pays."""
        if _is_whole(value, window):
            return frozenset()
        if (value, window) not in self.known_moves:
            moved = frozenset([(value, window)])
            if value.op and depth < _DEPTH and (sources := self._sources(value.op, window)) is not None:
                pushed = frozenset().union(*(self.moved(*source, depth + 1) for source in sources))
                saving = math.prod(value.shape) - sum(math.prod(source.shape) for source, _ in pushed)
                if saving > 0 or value.op.name in ops.SHAPING | ops.SLICES:
                    moved = pushed
            self.known_moves[value, window] = moved
        return self.known_moves[value, window]

    def _sources(self, op: ir.Operation, window: Window) -> list[_Part] | None:
        """The parts of the operands that a window of the result comes from; ``None`` if there are no such parts."""
        if op.name in ("tt.splat", "tt.make_range", "ub.poison"):
            return []
        if (op.name in ops.ELEMENTWISE and ops.is_pure(op)) or (op.name == "tt.load" and self._can_reload(op, window)):
            return [(operand, window if operand.shape else ()) for operand in op.operands]
        if op.name == "tle.insert_slice":
            return _inserted_source(op, window)
        source = _source_window(op, window)
        return None if source is None else [(op.operands[0], source)]

    def _can_reload(self, load: ir.Operation, window: Window) -> bool:
        in_order = _is_constant(window) or load in self.repeatable_loads
        return self.repeatable is not None and in_order and not load.attrs.get("volatile")

    def part(self, value: ir.Value, window: Window, depth: int = 0) -> ir.Value:
        if _is_whole(value, window):
            return value
        if depth > _DEPTH or self.moved(value, window) == {(value, window)}:
            offsets = [self._start(span, size) for span, size in zip(window, value.shape)]
            return self.extract_slice(value, offsets, sizes_of(window), [span.stride for span in window])
        parts = self.constant_parts if _is_constant(window) else self.local_parts
        if (value, window) not in parts:
            assert value.op
            with self._placed(value.op, _is_constant(window)):
                sources = [self.part(*source, depth + 1) for source in self._sources(value.op, window) or ()]
                parts[value, window] = self._rebuild(value.op, window, sources)
        return parts[value, window]

    @contextmanager
    def _placed(self, producer: ir.Operation, beside: bool) -> Iterator[None]:
        """Emits with the producer's location, and either right after it or at the current point."""
        with self.inside(ir.Block() if beside else self.block) as block:
            self.location = producer.location
            yield
        if beside:
            assert producer.parent
            position = producer.parent.ops.index(producer) + 1
            producer.parent.ops[position:position] = block.ops
            for op in block.ops:
                op.parent = producer.parent

    def _rebuild(self, op: ir.Operation, window: Window, sources: list[ir.Value]) -> ir.Value:
        sizes = sizes_of(window)
        if op.name in ops.SLICES:
            return sources[0]
        if op.name == "tt.make_range":
            return self._range(op, window[0])
        if op.name in ("tt.broadcast", "tt.reshape"):
            return (self.broadcast if op.name == "tt.broadcast" else self.reshape)(sources[0], sizes)
        new = self.op(op.name, sources or op.operands, [ir.TensorType(sizes, op.result.element)], **op.attrs)
        new.hints = dict(op.hints)
        new.result.facts = facts_of_part(op.result, window)
        if op in self.repeatable_loads:
            self.repeatable_loads.add(new)
        return new.result

    def _start(self, span: Span, size: int) -> ir.Value:
        """Clamped alike in every source, so that a pushed load reads only what the whole load read."""
        if isinstance(span.offset, int):
            return self.constant(span.offset)
        last = size - span.reach
        return self.clamp(span.offset, 0, last - last % alignment_of(span.offset))

    def _range(self, op: ir.Operation, span: Span) -> ir.Value:
        start = op.attrs["start"]
        if isinstance(span.offset, int) and span.stride == 1:
            return self.arange(start + span.offset, start + span.offset + span.size)
        first = self.binary("addi", self._start(span, op.result.shape[0]), start)
        steps = self.binary("muli", self.arange(0, span.size), span.stride)
        return self.binary("addi", self.splat(first, [span.size]), steps)


def _source_window(op: ir.Operation, window: Window) -> Window | None:
    """The window of the only operand of an op that moves elements."""
    if op.name == "tt.broadcast":
        return tuple(span if size > 1 else Span(0, 1) for span, size in zip(window, op.operands[0].shape))
    if op.name == "tt.expand_dims" and window[op.attrs["axis"]].size == 1:
        return window[: op.attrs["axis"]] + window[op.attrs["axis"] + 1 :]
    if op.name == "tt.trans":
        return tuple(window[op.attrs["order"].index(axis)] for axis in range(len(window)))
    if op.name == "tt.reshape":
        return _window_before_reshape(op.operands[0].shape, op.result.shape, window)
    if op.name == "tle.extract_slice":
        spans = [_compose(*pair) for pair in zip(window_of(op), window, op.result.shape)]
        return tuple(filter(None, spans)) if all(spans) else None
    return None


def _compose(outer: Span, inner: Span, size: int) -> Span | None:
    if inner.covers(size):
        return outer
    if isinstance(outer.offset, int) and isinstance(inner.offset, int):
        stride = outer.stride * inner.stride if inner.size > 1 else 1
        return Span(outer.offset + inner.offset * outer.stride, inner.size, stride)
    return None


def _window_before_reshape(source: tuple[int, ...], result: tuple[int, ...], window: Window) -> Window | None:
    if any(span.size > 1 for span, size in zip(window, result) if size == 1):
        return None
    spans = [Span(0, size) for size in source]
    for old, new in reshape_groups(source, result):
        if len(old) == len(new) == 1:
            spans[old[0]] = window[new[0]]
        elif not all(window[axis].covers(result[axis]) for axis in new):
            return None
    return tuple(spans)


def _inserted_source(insert: ir.Operation, window: Window) -> list[_Part] | None:
    """The slice or the tensor under it, if the window lies wholly in one of them."""
    inside: list[Span] = []
    for inserted, span in zip(window_of(insert), window):
        if inserted == span:
            inside.append(Span(0, span.size))
        elif isinstance(inserted.offset, int) and isinstance(span.offset, int):
            shift = span.offset - inserted.offset
            if shift >= inserted.reach or -shift >= span.reach:
                return [(insert.operands[0], window)]
            if inserted.stride == 1 and 0 <= shift <= inserted.size - span.reach:
                inside.append(span._replace(offset=shift))
    return [(insert.operands[1], tuple(inside))] if len(inside) == len(window) else None


def facts_of_part(whole: ir.Value, window: Window) -> dict[str, tuple[int, ...]]:
    """Facts speak of runs of elements, and hold for the runs that the window does not cut."""

    def weaken(promise: int, span: Span, size: int) -> int:
        if span.covers(size):
            return promise
        return math.gcd(promise, alignment_of(span.offset), power_of_two_in(span.size)) if span.stride == 1 else 1

    return {fact: tuple(map(weaken, promises, window, whole.shape)) for fact, promises in whole.facts.items()}
