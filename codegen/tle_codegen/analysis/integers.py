"""What is known of integers and pointers: their range, what divides them, and how they step along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.axes import operand_axes, reshape_groups
from tle_codegen.analysis.intervals import Interval, interval_of, limits_of

_MAX_DIVISOR = 1 << 30
#: A bound below this comes from the type of some unknown number, and not from what the kernel computes.
_MIN_KNOWN_BOUND = -(1 << 16)
#: How many ops a single question looks through, so that asking at each link of a long chain stays cheap.
_MAX_DEPTH = 24
_CHOOSING = {f"arith.{name}" for name in ("minsi", "maxsi", "minui", "maxui", "remsi", "remui", "ori", "xori")}
#: For each comparison, the operand that may rise within a group while the result stays the same.
_RISING_OPERAND = {"lt": 0, "ge": 0, "gt": 1, "le": 1}
_Key = tuple[ir.Value, int | None]


def power_of_two_in(number: int) -> int:
    """The largest power of two that divides a number."""
    return min(number & -number or _MAX_DIVISOR, _MAX_DIVISOR)


def alignment_of(value: ir.Value | int) -> int:
    """A power of two that divides every element of a value."""
    return power_of_two_in(value) if isinstance(value, int) else IntegerAnalysis(depth=_MAX_DEPTH).of(value).divisor


def never_wraps(value: ir.Value, axis: int, signed: bool) -> bool:
    """Whether the elements along ``axis``, read as signed or unsigned numbers, are sure to be one step apart."""
    analysis = IntegerAnalysis(group=value.shape[axis], depth=_MAX_DEPTH)
    return analysis.steps_exactly(analysis.of(value, axis), value.element.bits, signed)


class Vectors:
    """How many elements of an access to global memory can move as one aligned vector."""

    def __init__(self) -> None:
        self._analysis = cache(lambda group: IntegerAnalysis(group, may_overflow=False))

    def widest(self, pointers: ir.Value, mask: ir.Value | None, limit: int) -> int:
        """The elements along the last axis, up to ``limit``, that are adjacent, aligned, and all on or all off."""
        width, axis = min(limit, power_of_two_in(pointers.shape[-1])), len(pointers.shape) - 1
        size = ir.pointee_of(pointers.type).bytes
        while width > 1:
            analysis = self._analysis(width)
            step, divisor, _ = analysis.of(pointers, axis)
            if step == size and divisor >= width * size and (mask is None or analysis.of(mask, axis).step == 0):
                break
            width //= 2
        return width


class Facts(NamedTuple):
    """An axis is cut into groups of one length, and the facts hold for each group. Pointers count bytes."""

    #: From each element to the next, up to wrap-around: 0 if they are constant, 1 if contiguous, ``None`` if unknown.
    step: int | None
    #: A power of two that divides the group's first element, and every element if the step is unknown.
    divisor: int
    range: Interval

    @property
    def common_divisor(self) -> int:
        return min(self.divisor, power_of_two_in(self.step or 0))

    def without_step(self) -> Facts:
        return Facts(None, self.common_divisor, self.range)

    def join(self, other: Facts) -> Facts:
        if self.step != other.step:
            return self.without_step().join(other.without_step())
        return Facts(self.step, min(self.divisor, other.divisor), self.range.join(other.range))


class IntegerAnalysis:
    """A dataflow analysis that looks only at what the values that it is asked about depend on.

    Its facts always hold, unless ``may_overflow`` is off. It then assumes what Triton does of addresses: arithmetic on
    32 bits or more does not overflow, and a dividend with no known lower bound is not negative.
    ``is_nonnegative`` picks the values, such as arguments, that the caller knows not to be negative.
    """

    def __init__(
        self,
        group: int = 1,
        may_overflow: bool = True,
        is_nonnegative: Callable[[ir.Value], bool] = lambda value: False,
        depth: int = -1,
    ) -> None:
        self._group, self._may_overflow, self._is_nonnegative, self._depth = group, may_overflow, is_nonnegative, depth
        self._known: dict[_Key, Facts] = {}

    def of(self, value: ir.Value, axis: int | None = None) -> Facts:
        """With no axis, each element is a group of its own."""
        if (key := _key(value, axis)) not in self._known:
            self._solve(key)
        return self._known[key]

    def steps_exactly(self, facts: Facts, bits: int, signed: bool) -> bool:
        """Whether no group wraps around. Integers wrap at a multiple of every power of two below their width."""
        if not facts.step:
            return facts.step == 0
        low, high = facts.range
        is_in_block = 0 < facts.step * (self._group - 1) < min(facts.divisor, 1 << bits - 1)
        is_narrow = self._may_overflow and high - low + abs(facts.step) < 1 << bits
        return is_in_block or (is_narrow and (signed or low >= 0 or high < 0))

    def _solve(self, root: _Key) -> None:
        """Takes what a loop carries to be like its initial value, and weakens that until it holds."""
        inputs: dict[_Key, list[_Key]] = {}
        order, pending = [], [(root, self._depth, False)]
        while pending:
            key, depth, is_expanded = pending.pop()
            if is_expanded:
                order.append(key)
            elif key not in inputs and key not in self._known:
                inputs[key] = _inputs(*key) if depth else []
                pending += [(key, depth, True), *((source, depth - 1, False) for source in inputs[key])]
        is_cyclic, changed = False, True
        while changed:
            changed = False
            for key in order:
                given = [self._known[source] for source in inputs[key] if source in self._known]
                is_merge, old = _control_flow_of(key[0]) is not None, self._known.get(key)
                if len(given) < len(inputs[key]):
                    is_cyclic = True
                    if not (is_merge and given) or _is_index(key[0]):
                        continue
                new = self._with_promises(*key, self._derive(*key, given))
                if old and (new := old.join(new)) != old and is_merge:
                    new = new._replace(range=old.range.widened(new.range, limits_of(key[0])))
                changed |= new != old
                self._known[key] = new
            changed &= is_cyclic

    def _derive(self, value: ir.Value, axis: int | None, inputs: Sequence[Facts]) -> Facts:
        op, interval = value.op, interval_of(value, [facts.range for facts in inputs], self._may_overflow)
        if op and op.name == "tt.make_range" and axis is not None:
            repeats = self._group if value.shape[0] > self._group else 0
            return Facts(1, power_of_two_in(op.attrs["start"] | repeats), interval)
        if not inputs:
            is_constant = op and op.name == "arith.constant" and not value.element.is_float
            return Facts(0 if axis is None else None, power_of_two_in(interval.low) if is_constant else 1, interval)
        if _is_index(value):
            return Facts(0, min(inputs[0].divisor, inputs[2].divisor), interval)
        if op and op.name in ir.ops.ELEMENTWISE:
            return Facts(*self._elementwise(op, inputs), interval)
        joined = reduce(Facts.join, inputs)
        is_shuffled = op and op.name in ir.ops.SHAPING and axis is not None and _source_axis(op, axis) == -1
        return joined.without_step() if is_shuffled else joined

    def _elementwise(self, op: ir.Operation, inputs: Sequence[Facts]) -> tuple[int | None, int]:
        """The step and the divisor of the result."""
        name, first, last, bits = op.name, inputs[0], inputs[-1], op.operands[-1].element.bits
        steps = [facts.step for facts in inputs]
        step = 0 if set(steps) == {0} else None
        are_whole = self._group <= min(first.divisor, last.divisor, 1 << bits - 1)
        if name in ("arith.addi", "arith.subi"):
            return _sum(first, _scaled(last, 1 if name == "arith.addi" else -1))
        if name == "tt.addptr" and bits >= 32:
            return _sum(first, _scaled(self._widened(last, bits, True), ir.pointee_of(op.result.type).bytes))
        is_address = isinstance(op.result.element, ir.PointerType)
        if name in ("tt.ptr_to_int", "tt.int_to_ptr") or (name == "tt.bitcast" and is_address):
            return first[:2] if bits == 64 else (step, 1)
        if name == "arith.muli":
            for facts, other in zip(inputs, reversed(op.operands)):
                if isinstance(factor := ir.constant_of(other), int):
                    return _scaled(facts, factor)[:2]
            return step, min(first.common_divisor * last.common_divisor, _MAX_DIVISOR)
        if name == "arith.shli" and (shift := ir.constant_of(op.operands[1])) in range(bits):
            return _scaled(first, 1 << int(shift or 0))[:2]
        if name in ("arith.shrsi", "arith.shrui") and (shift := ir.constant_of(op.operands[1])) in range(bits):
            return step, max(first.common_divisor >> int(shift or 0), 1)
        if name in ("arith.extsi", "arith.extui", "arith.trunci"):
            return (first if name == "arith.trunci" else self._widened(first, bits, name == "arith.extsi"))[:2]
        if name in ("arith.remsi", "arith.remui") and steps == [1, 0] and are_whole:
            is_trusted = not self._may_overflow and first.range.low < _MIN_KNOWN_BOUND
            if name == "arith.remui" or first.range.low >= 0 or is_trusted:
                return 1, min(first.divisor, last.divisor)
        if name in _CHOOSING or name == "arith.andi":
            return step, (min if name in _CHOOSING else max)(first.common_divisor, last.common_divisor)
        if name == "arith.select":
            either = inputs[1].join(last)
            return (either if first.step == 0 else either.without_step())[:2]
        if name == "arith.cmpi" and (rising := _RISING_OPERAND.get(op.attrs["predicate"][1:])) is not None:
            step = 0 if are_whole and (steps[rising], steps[1 - rising]) == (1, 0) else step
        return step, 1

    def _widened(self, facts: Facts, bits: int, signed: bool) -> Facts:
        is_trusted = bits >= 32 and not self._may_overflow
        return facts if is_trusted or self.steps_exactly(facts, bits, signed) else facts.without_step()

    def _with_promises(self, value: ir.Value, axis: int | None, found: Facts) -> Facts:
        """``tt.divisibility`` speaks of the first element of each run, so of all only where there are no runs."""

        def promised(name: str) -> int:
            sizes = value.facts.get(f"tt.{name}", (1,))
            return power_of_two_in(sizes[axis] if axis is not None and axis < len(sizes) else min(sizes))

        step, divisor, interval = found
        if self._is_nonnegative(value):
            interval = Interval(max(interval.low, 0), max(interval.high, 0))
        if not value.facts:
            return Facts(step, divisor, interval)
        unit = ir.pointee_of(value.type).bytes if isinstance(value.element, ir.PointerType) else 1
        if step is None and promised("contiguity") >= self._group:
            step, divisor = unit, 1
        elif step is None and promised("constancy") >= self._group:
            step = 0
        if step == unit:
            divisor = max(divisor, min(promised("divisibility"), power_of_two_in(self._group) * unit))
        elif not value.shape or (value.defined_by("tt.load", "arith.muli") and "tt.contiguity" not in value.facts):
            divisor = max(divisor, promised("divisibility"))
        return Facts(step, divisor, interval)


def _key(value: ir.Value, axis: int | None) -> _Key:
    return value, axis if axis is not None and value.shape and value.shape[axis] > 1 else None


def _control_flow_of(value: ir.Value) -> ir.Operation | None:
    op = value.owner if isinstance(value.owner, ir.Operation) else value.owner.parent
    return op if op and op.name in ir.ops.CONTROL_FLOW else None


def _is_index(value: ir.Value) -> bool:
    return ir.flow.loop_indexed_by(value) is not None


def _inputs(value: ir.Value, axis: int | None) -> list[_Key]:
    """What the facts about a value follow from."""
    if loop := ir.flow.loop_indexed_by(value):
        return [(operand, None) for operand in loop.operands[:3]]
    if op := _control_flow_of(value):
        return [(source, axis) for source, destination in ir.flow.region_edges(op) if destination is value]
    if (op := value.op) and op.name in ir.ops.SHAPING:
        source = None if axis is None else _source_axis(op, axis)
        return [_key(operand, None if source == -1 else source) for operand in op.operands]
    is_elementwise = op and op.name in ir.ops.ELEMENTWISE and ir.ops.is_pure(op)
    return [_key(operand, axis) for operand in op.operands] if op and is_elementwise else []


def _source_axis(op: ir.Operation, axis: int) -> int | None:
    """The operand's axis that becomes this one: ``None`` if the operand is repeated along it, -1 if it is shuffled."""
    if op.name == "tt.reshape":
        groups = reshape_groups(op.operands[0].shape, op.result.shape)
        return next((old[0] for old, new in groups if len(old) == 1 and new == [axis]), -1)
    axes = operand_axes(op)
    return -1 if axes is None else axes[axis]


def _scaled(facts: Facts, factor: int) -> Facts:
    divisor = min(facts.divisor * power_of_two_in(factor), _MAX_DIVISOR)
    return facts._replace(step=facts.step and facts.step * factor, divisor=divisor)


def _sum(left: Facts, right: Facts) -> tuple[int | None, int]:
    if left.step is None or right.step is None:
        return None, min(left.common_divisor, right.common_divisor)
    return left.step + right.step, min(left.divisor, right.divisor)
