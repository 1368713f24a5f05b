"""``tl.multiple_of``, ``tl.max_contiguous`` and ``tl.max_constancy``.

Along each axis, contiguity and constancy speak of aligned groups of elements, and divisibility of the first element of
each contiguous run. An element that breaks a promise is marked and not reported at once: kernels often promise too much
of a ragged tile's tail, and then mask it off.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tle_codegen import ir
from tle_codegen.check.actor import Actor
from tle_codegen.check.numbers import Array, signed, unsigned, untagged
from tle_codegen.check.poison import Elements, FlawTable, data_of, marked, undefined_marks_of
from tle_codegen.location import Location

_PROMISES = {
    "tt.divisibility": "tl.multiple_of",
    "tt.contiguity": "tl.max_contiguous",
    "tt.constancy": "tl.max_constancy",
}


def promise_about(value: ir.Value, location: Location | None) -> ir.Operation | None:
    """An op that stands for the promises about a value, if there are any."""
    if _PROMISES.keys().isdisjoint(value.facts):
        return None
    return ir.Operation("promise", [value], location=location)


def check_promise(thread: Actor, op: ir.Operation, value: Elements) -> Elements:
    return with_broken_marked(thread.flaws, op, value)


def with_broken_marked(flaws: FlawTable, op: ir.Operation, value: Elements) -> Elements:
    (subject,) = op.operands
    for fact, broken in _breaches(subject, value):
        if broken.any():
            sizes = subject.facts[fact]
            call = f"{_PROMISES[fact]}({subject.name or '...'}, {list(sizes) if sizes[1:] else sizes[0]})"
            value = marked(value, broken * flaws.broken_promise(op, call))
    return value


def _breaches(subject: ir.Value, value: Elements) -> Iterator[tuple[str, Array]]:
    """For each promise, the elements that break it. An undefined element is taken to keep every promise."""
    data, is_known = data_of(value), undefined_marks_of(value) == 0
    is_pointer = isinstance(subject.element, ir.PointerType)
    is_integral = is_pointer or not subject.element.is_float
    step = ir.pointee_of(subject.type).bytes if is_pointer else 1
    numbers = untagged(data) if is_pointer else (signed if is_integral else unsigned)(data).astype(np.int64)

    for fact, rise in (("tt.constancy", 0), ("tt.contiguity", step))[: 1 + is_integral]:
        for axis, length in zip(range(data.ndim), subject.facts.get(fact, ())):
            if length > 1:
                index = np.arange(data.shape[axis])
                first = index - index % length
                expected = numbers.take(first, axis) + _along(axis, data.ndim, index - first) * rise
                yield fact, (numbers != expected) & is_known.take(first, axis)

    if is_integral and (divisors := subject.facts.get("tt.divisibility")):
        divisor = np.lcm.reduce([max(1, by & -by if is_pointer else by) for by in divisors])
        broken = (numbers % divisor != 0) & (unsigned(data) % np.uint64(divisor) != 0) & is_known
        for axis in range(data.ndim if _may_have_runs(subject) else 0):
            broken = np.take_along_axis(broken, _run_starts(numbers, axis, step), axis)
        yield "tt.divisibility", broken


def _may_have_runs(value: ir.Value) -> bool:
    """Triton sees no runs in what is loaded or multiplied, so there every element must be divisible."""
    return "tt.contiguity" in value.facts or not value.defined_by("tt.load", "arith.muli")


def _run_starts(numbers: Array, axis: int, step: int) -> Array:
    """For each element, the index along the axis at which its contiguous run begins."""
    begins = np.diff(numbers, axis=axis, prepend=0) != step
    return np.maximum.accumulate(begins * _along(axis, numbers.ndim, np.arange(numbers.shape[axis])), axis)


def _along(axis: int, rank: int, vector: Array) -> Array:
    return vector.reshape(-1, *[1] * (rank - axis - 1))
