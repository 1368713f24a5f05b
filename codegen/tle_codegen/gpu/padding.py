"""Pads every size to a power of two, as Triton requires, and lowers the slice ops.

The padding holds unspecified values. Only the ops that could show them, such as stores and reductions, mask it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.axes import reshape_groups
from tle_codegen.analysis.integers import power_of_two_in
from tle_codegen.analysis.slice_ranges import Span, window_of
from tle_codegen.errors import CapacityError, CompileError, InternalError
from tle_codegen.gpu.combiners import DIVISIONS
from tle_codegen.gpu.declarations import BRIDGE_OPS, TRITON_OPS
from tle_codegen.gpu.movement import Movement, padded
from tle_codegen.ir import ops

_MAX_ELEMENTS = 1 << 20
#: The scale 1.0 in the E8M0 format.
_UNIT_SCALE = 127
_MIN_SCALED_ELEMENTS, _MIN_ROWS = 1024, 16
_KEEPING_ZERO = ("tt.trans", "arith.extf", "arith.truncf", "tt.bitcast")

_Rule = Callable[["_Padder", ir.Operation], Sequence[ir.Value]]
_RULES: dict[str, _Rule] = {}


def pad(function: ir.Function) -> ir.Function:
    return _Padder().run(function)


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _is_odd(value: ir.Value) -> bool:
    return any(size != padded(size) for size in value.shape)


class _Padder(ir.Rewriter, Movement):
    """Values of the old function have the true sizes, and are what most methods take."""

    def __init__(self) -> None:
        super().__init__()
        #: The old values whose padding is known to have no bit set.
        self.zero_padded: set[ir.Value] = set()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        for result in op.results:
            _check_size(result, op)
        if op.name not in _RULES:
            raise InternalError(f"{op.name} has no rule for padding", op.location)
        return _RULES[op.name](self, op)

    def bind(self, old: Iterable[ir.Value], new: Iterable[ir.Value]) -> None:
        """Copied ops and blocks have the old types until their values are bound."""
        new = list(new)
        for value in new:
            _widen(value)
        super().bind(old, new)

    def valid(self, value: ir.Value, axes: Iterable[int] | None = None) -> ir.Value | None:
        """Which elements are no padding along these axes; ``None`` if all."""
        shape, mask = self[value].shape, None
        for axis in range(len(shape)) if axes is None else axes:
            if value.shape[axis] != shape[axis]:
                mask = self.both(mask, self.below(value.shape[axis], axis, shape))
        return mask

    def below(self, size: int, axis: int, shape: tuple[int, ...]) -> ir.Value:
        return self.along(self.compare("slt", self.arange(0, shape[axis]), size), axis, shape)

    def both(self, left: ir.Value | None, right: ir.Value | None) -> ir.Value | None:
        return self.binary("andi", left, right) if left and right else left or right

    def filled(self, value: ir.Value, number: int | float, axes: Iterable[int] | None = None) -> ir.Value:
        """The new value, with a number in its padding."""
        new = self[value]
        if isinstance(number, int) and number == 0 and value in self.zero_padded:
            return new
        valid = self.valid(value, axes)
        return self.select(valid, new, self.constant(number, new.type)) if valid else new

    def filled_with_first(self, value: ir.Value) -> ir.Value:
        """The new value, with its first element repeated in its padding."""
        new = self[value]
        if not (valid := self.valid(value)):
            return new
        first = self.element(new, (Span(0, 1),) * len(new.shape))
        return self.select(valid, new, self.splat(first, new.shape))

    def grown(self, tensor: ir.Value, axis: int, size: int, number: int = 0) -> ir.Value:
        """A new tensor with an axis lengthened to at least ``size``, by elements that hold a number."""
        length = tensor.shape[axis]
        if length >= size:
            return tensor
        wide = self.repeat(tensor, axis, size // length)
        return self.select(self.below(length, axis, wide.shape), wide, self.constant(number, wide.type))

    def masked(self, op: ir.Operation, position: int) -> list[ir.Value]:
        """The operands of an op whose optional mask is at ``position``, with the padding masked off."""
        operands = self.mapped(op.operands)
        mask = self.both(operands[position] if position < len(operands) else None, self.valid(op.operands[0]))
        return [*operands[:position], *filter(None, [mask]), *operands[position + 1 :]]


def _widen(value: ir.Value) -> None:
    """Gives a new value its padded type. Runs of elements that facts speak of become powers of two as well."""
    if not (isinstance(value.type, ir.TensorType) and _is_odd(value)):
        return
    value.type = ir.TensorType(tuple(map(padded, value.shape)), value.element)
    runs = value.facts.get("tt.contiguity")
    if runs and "tt.divisibility" in value.facts:
        pairs = zip(value.facts["tt.divisibility"], runs)
        value.facts["tt.divisibility"] = tuple(by if run == padded(run) else math.gcd(by, run) for by, run in pairs)
    value.facts = {fact: tuple(map(power_of_two_in, sizes)) for fact, sizes in value.facts.items()}


def _check_size(value: ir.Value, op: ir.Operation) -> None:
    count = math.prod(map(padded, value.shape))
    if count > _MAX_ELEMENTS:
        raise CapacityError(
            f"on a GPU a tensor of shape {list(value.shape)} is padded to {count:,} elements, "
            f"and at most {_MAX_ELEMENTS:,} are possible",
            op.location,
            space="registers",
            required=count * value.element.bytes,
            limit=_MAX_ELEMENTS * value.element.bytes,
        )


@_rule(*ops.ELEMENTWISE, *ops.SHAPING, *ops.TERMINATORS, *TRITON_OPS, *BRIDGE_OPS, "arith.constant", "ub.poison")
@_rule("scf.for", "scf.while", "scf.if", "tle.concurrent", "tt.get_program_id", "tt.get_num_programs", "tt.assume")
@_rule("tt.barrier", "tle.cluster_barrier", "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def _blind_to_padding(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    """The rules below replace this one for the members of these families that could show the padding."""
    return self.clone(op).results


@_rule("tt.make_range")
def _range(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    new = self.clone(op)
    new.attrs["end"] = op.attrs["start"] + padded(op.result.shape[0])
    return new.results


@_rule(*_KEEPING_ZERO)
def _keep_zero(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    if op.operands[0] in self.zero_padded:
        self.zero_padded.add(op.result)
    return self.clone(op).results


@_rule(*DIVISIONS)
def _divide(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    dividend, divisor = op.operands
    safe = self[divisor] if divisor.defined_by("tt.splat") else self.filled(divisor, 1)
    return self.clone(op, [self[dividend], safe]).results


@_rule("tt.load")
def _load(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    if not _is_odd(op.result):
        return self.clone(op).results
    operands = self.masked(op, 1)
    if len(operands) == 2 and isinstance(op.result.element, ir.ScalarType):
        operands.append(self.constant(0, ir.TensorType(operands[0].shape, op.result.element)))
    if len(operands) == 3 and repr(ir.constant_of(operands[2])) in ("0", "0.0"):
        self.zero_padded.add(op.result)
    return self.clone(op, operands).results


@_rule("tt.store", "tt.atomic_rmw", "tt.atomic_store")
def _store(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    return self.clone(op, self.masked(op, 2)).results


@_rule("tt.atomic_load", "tt.histogram")
def _masked_input(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    return self.clone(op, self.masked(op, 1)).results


@_rule("tt.atomic_cas")
def _compare_and_swap(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    """It has no mask. The padding swaps zero for zero at the first address, which changes nothing."""
    pointers, expected, value = op.operands
    return self.clone(op, [self.filled_with_first(pointers), self.filled(expected, 0), self.filled(value, 0)]).results


@_rule("tt.elementwise_inline_asm", "tt.extern_elementwise", "tt.map_elementwise")
def _opaque(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    """Code that may follow a pointer or loop must see only values that the author gave it."""
    if any(map(_is_odd, op.operands + op.results)) and not ops.is_pure(op):
        raise CompileError("on a GPU, code with side effects needs tensors whose sizes are powers of two", op.location)
    follows = any(isinstance(operand.element, ir.PointerType) for operand in op.operands)
    if follows or op.regions:
        return self.clone(op, [self.filled_with_first(operand) for operand in op.operands]).results
    return self.clone(op).results


@_rule("tt.assert")
def _assert(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    return self.clone(op, [self.filled(op.operands[0], 1)]).results


@_rule("tt.print")
def _print(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    """Prints an odd tensor in blocks, each labelled with where it starts."""
    if not any(map(_is_odd, op.operands)):
        return self.clone(op).results
    for value, signed in zip(op.operands, op.attrs["signed"]):
        for window in itertools.product(*map(aligned_spans, value.shape)):
            prefix = f"{op.attrs['prefix'].rstrip(': ')} (from {[span.offset for span in window]}): "
            self.op(op.name, [self.extract(self[value], window)], prefix=prefix, hex=op.attrs["hex"], signed=(signed,))
    return []


def aligned_spans(size: int) -> list[Span]:
    """Runs whose sizes are powers of two and add up to ``size``, longest first."""
    widths = [1 << bit for bit in reversed(range(size.bit_length())) if size >> bit & 1]
    return [Span(size - size % (2 * width), width) for width in widths]


def _identity(combine: ir.Block) -> int | float | None:
    """The value that a combiner of one op ignores."""
    op = combine.ops[0]
    if len(combine.ops) != 2 or set(op.operands) != set(combine.args) or combine.terminator.operands != op.results:
        return None
    sign = 1 << (op.result.element.bits - 1)
    identities = {
        **dict.fromkeys(["addi", "ori", "xori", "maxui"], 0),
        **dict.fromkeys(["andi", "minui"], -1),
        **dict.fromkeys(["maxnumf", "minnumf"], math.nan),
        **{"muli": 1, "mulf": 1, "addf": -0.0, "maxsi": -sign, "minsi": sign - 1},
        **{"maximumf": -math.inf, "minimumf": math.inf},
    }
    return identities.get(op.name.removeprefix("arith."))


@_rule("tt.reduce", "tt.scan")
def _combine(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    first, axis, (combine,) = op.operands[0], op.attrs["axis"], op.regions
    guarded = _is_odd(first) and not all(ops.is_pure(inner) for inner in combine.ops[:-1])
    ignores_padding = op.name == "tt.scan" and not op.attrs.get("reverse")
    if not guarded and (ignores_padding or first.shape[axis] == padded(first.shape[axis])):
        return self.clone(op).results
    if (identity := _identity(combine)) is not None:
        return self.clone(op, [self.filled(first, identity, [axis])]).results

    def combine_real(*args: ir.Value) -> list[ir.Value]:
        count = len(op.operands)
        (*left, left_flag), (*right, right_flag) = args[: count + 1], args[count + 1 :]
        has_left, has_right = self.compare("ne", left_flag, 0), self.compare("ne", right_flag, 0)
        has_both = self.binary("andi", has_left, has_right)
        either = [self.select(has_left, *pair) for pair in zip(left, right)]
        if guarded:
            values = self.if_(has_both, lambda: self.inline(combine, left + right), lambda: either)
        else:
            values = [self.select(has_both, *pair) for pair in zip(self.inline(combine, left + right), either)]
        return [*values, self.binary("ori", left_flag, right_flag)]

    valid = self.valid(first, None if guarded else [axis])
    assert valid
    operands = [*self.mapped(op.operands), self.int_cast(valid, ir.I32, signed=False)]
    region = self.region([operand.element for operand in operands] * 2, combine_real)
    types = [ir.shaped(tuple(map(padded, op.results[0].shape)), operand.element) for operand in operands]
    return self.op(op.name, operands, types, [region], **op.attrs).results[:-1]


@_rule("tt.dot")
def _dot(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    """Both operands get zeros in their padding, since zero times a stray NaN is NaN."""
    left, right, accumulator = op.operands
    rank, shortest = len(left.shape), 32 if left.element.bits == 8 else 16
    sides = (left, rank - 1), (right, rank - 2)
    factors = [self.grown(self.filled(factor, 0, [axis]), axis, shortest) for factor, axis in sides]
    return self.clone(op, [*factors, self[accumulator]]).results


@_rule("tt.dot_scaled")
def _scaled_dot(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    """Triton unpacks several 4-bit floats at a time, and fails on a tile so small that a thread has fewer."""
    left, right, accumulator, *scales = op.operands
    rows, columns = len(left.shape) - 2, len(left.shape) - 1
    factors = [self.filled(left, 0, [columns]), self.filled(right, 0, [rows])]
    units = [1 if scale.element.is_float else _UNIT_SCALE for scale in scales]
    scales = [self.filled(scale, unit) for scale, unit in zip(scales, units)]
    total, smallest = self[accumulator], min(math.prod(factor.shape[rows:]) for factor in factors)
    if smallest >= _MIN_SCALED_ELEMENTS or not (op.attrs["left_k_pack"] and op.attrs["right_k_pack"]):
        return self.clone(op, [*factors, total, *scales]).results

    def enlarged(tile: ir.Value, side: int, depth: int, number: int = 0) -> ir.Value:
        return self.grown(self.grown(tile, side, _MIN_ROWS, number), depth, tile.shape[depth] * deeper, number)

    deeper = max(_MIN_SCALED_ELEMENTS // _MIN_ROWS // min(factors[0].shape[columns], factors[1].shape[rows]), 1)
    operands = [enlarged(factors[0], rows, columns), enlarged(factors[1], columns, rows)]
    operands.append(self.grown(self.grown(total, rows, _MIN_ROWS), columns, _MIN_ROWS))
    operands += [enlarged(scale, rows, columns, unit) for scale, unit in zip(scales, units)]
    product = self.value(op.name, operands, operands[2].type, **op.attrs)
    return [self.extract(product, tuple(Span(0, size) for size in total.shape))]


@_rule("tt.gather")
def _gather(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    tensor, indices = self.mapped(op.operands)
    axis = op.attrs["axis"]
    in_range = self.binary("andi", self.int_cast(indices, ir.I32, signed=False), tensor.shape[axis] - 1)
    return [self.gather(tensor, axis, in_range)]


@_rule("tt.reshape")
def _reshape(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    """Padding between real elements has to move, in each group of dimensions that has any."""
    source = op.operands[0]
    if not _is_odd(source):
        return self.clone(op).results
    groups = [
        ([source.shape[axis] for axis in old], [op.result.shape[axis] for axis in new])
        for old, new in reshape_groups(source.shape, op.result.shape)
    ]
    tensor = self[source]
    for axis, (old, new) in enumerate(groups):
        if any(size != padded(size) for size in old[1:] + new[1:]):
            flat = [math.prod(map(padded, group[index < axis])) for index, group in enumerate(groups)]
            tensor = self.gather_along(self.reshape(tensor, flat), axis, _positions(self, old, new))
    return [self.reshape(tensor, [padded(size) for size in op.result.shape])]


def _positions(builder: ir.Builder, old: list[int], new: list[int]) -> ir.Value:
    """For each element of the padded shape ``new``, where it is in the padded shape ``old``. Both are flattened."""

    def restride(flat: ir.Value, sizes: list[int], new_sizes: list[int]) -> ir.Value:
        total, stride = builder.constant(0, flat.type), 1
        for size, new_size in zip(reversed(sizes), reversed(new_sizes)):
            total = builder.binary("addi", total, builder.binary("muli", builder.binary("remui", flat, size), stride))
            flat, stride = builder.binary("divui", flat, size), stride * new_size
        return total

    wide_old, wide_new = list(map(padded, old)), list(map(padded, new))
    return restride(restride(builder.arange(0, math.prod(wide_new)), wide_new, new), old, wide_old)


@_rule("tt.cat")
def _concatenate(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    shape = op.result.shape
    result, start = self.poison(ir.TensorType(tuple(map(padded, shape)), op.result.element)), 0
    for part in op.operands:
        window = (Span(start, part.shape[0]), *(Span(0, size) for size in shape[1:]))
        result, start = self.insert(result, self[part], window, shape), start + part.shape[0]
    return [result]


def _new_window(self: _Padder, op: ir.Operation) -> tuple[Span, ...]:
    spans = window_of(op)
    return tuple(span if isinstance(span.offset, int) else span._replace(offset=self[span.offset]) for span in spans)


@_rule("tle.extract_slice")
def _extract_slice(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    return [self.extract(self[op.operands[0]], _new_window(self, op))]


@_rule("tle.extract_element")
def _extract_element(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    return [self.element(self[op.operands[0]], _new_window(self, op))]


@_rule("tle.insert_slice")
def _insert_slice(self: _Padder, op: ir.Operation) -> Sequence[ir.Value]:
    tensor, part = self.mapped(op.operands[:2])
    return [self.insert(tensor, part, _new_window(self, op), op.result.shape)]
