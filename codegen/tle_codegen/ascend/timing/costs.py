"""The instructions that a call of the vendor's device library issues, after its templates in AscendNPU-IR 1.2.0."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tle_codegen.ascend.chips import BLOCK_BYTES, Chip
from tle_codegen.ascend.simulator.library import find_routine
from tle_codegen.ascend.simulator.library.registry import source_count
from tle_codegen.ascend.simulator.library.transfers import has_dma_strides, loads_by_dma
from tle_codegen.ascend.simulator.memory import Memref, round_up

from . import figures
from .instructions import Instruction, Kind, Transfer, follow, run, set_event, wait_event

#: Of a call's name and operands. A scalar operand is None, except for those of a product.
_Rule = Callable[[str, Sequence[Any]], Iterable[Instruction]]
_RULES: list[tuple[re.Pattern[str], _Rule]] = []
_NO_EVENT = -1
_FRACTAL = 16
#: The library has no vector form of these in 64 bits, and moves them as pairs of 32 bits in all others.
_ARITHMETIC = r"v(add|sub|mul|div|max|min|abs|cmp|sh[lr]|pow)"
_UNARY_COSTS = {"exp": "exp", "ln": "ln", "sqrt": "sqrt", "div": "div", "cmp": "compare", "sel": "select"}


def instructions_of(name: str, operands: Sequence[Any], chip: Chip) -> list[Instruction]:
    issue = run("S", figures.CALL_ISSUE)
    if name.startswith("mma_tile"):
        return [issue, *_product(operands, "_bias_" in name, chip)]
    if rule := next((rule for pattern, rule in _RULES if pattern.match(name)), None):
        is_empty = any(0 in view.sizes for view in _views(operands[: source_count(name) + 1]))
        return [issue, *(() if is_empty else rule(name, operands))]
    return [issue, *(_elementwise(name, operands) if find_routine(name)[0] == "V" else ())]


def _rule(pattern: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.append((re.compile(pattern), rule))
        return rule

    return register


def _views(operands: Iterable[Any]) -> list[Memref]:
    return [operand for operand in operands if isinstance(operand, Memref)]


def _bytes(view: Memref) -> int:
    return -(-math.prod(view.sizes) * view.element.bits // 8)


def _rows(*views: Memref) -> tuple[int, int]:
    """How many runs of elements are contiguous in all of the views, which have one shape, and how long each is."""
    length, sizes = 1, views[0].sizes
    for axis in reversed(range(len(sizes))):
        if sizes[axis] > 1 and any(view.strides[axis] != length for view in views):
            break
        length *= sizes[axis]
    return math.prod(sizes) // length, length


def _by_scalar(pipe: str, cycles: float, transfer: Transfer | None = None) -> list[Instruction]:
    """The scalar unit does the work of another pipe, which stands still meanwhile."""
    return [follow("S", pipe), run("S", cycles, transfer=transfer)]


# Copies


def _copy(pipe: str, path: str, remote: Memref, rows: int, copies: int = 1, charged: int = 0) -> Instruction:
    size = _bytes(remote)
    transfer = Transfer(path, path.endswith("global"), size, max(size, charged, rows * figures.MIN_ROW_BYTES))
    return run(pipe, copies * figures.COPY_START, figures.COPY_LATENCY[path] - figures.COPY_START, transfer)


@_rule("load_gm_to_ubuf|store_ubuf_to_gm")
def _vector_copy(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    loads = name.startswith("load")
    source, target = operands[0], operands[1].laid_out(operands[0].sizes, operands[1].strides)
    local, remote = (target, source) if loads else (source, target)
    if loads:
        by_dma = loads_by_dma(source.strides[-1], target, target.address)
    else:
        by_dma = has_dma_strides(local) and local.address % BLOCK_BYTES == 0
    pipe, path = ("MTE2", "global to UB") if loads else ("MTE3", "UB to global")
    if not by_dma:
        cycles = math.prod(source.sizes) * (figures.COPY_START + figures.SCALAR_ACCESS)
        return _by_scalar(pipe, cycles, Transfer(None, not loads, _bytes(remote)))
    # One instruction moves rows along one axis, and the library loops over any others.
    rows = _rows(remote, local)[0]
    outer = [size for size in source.sizes if size > 1]
    copies = min((rows // size for size in outer if rows % size == 0), default=1) if rows > 1 else 1
    return [_copy(pipe, path, remote, _rows(remote)[0], copies)]


@_rule("nd2nz|load_gm_to_cbuf")
def _cube_load(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    return [_copy("MTE2", "global to L1", operands[0], _rows(operands[0])[0])]


@_rule("set_l1_2d")
def _fill_l1(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    return [run("MTE2", figures.COPY_START + _bytes(operands[1]) / figures.REPEAT_BYTES)]


@_rule("fixpipe")
def _cube_store(name: str, operands: Sequence[Any]) -> Iterator[Instruction]:
    source, target = operands[:2]
    if operands[-1]:  # A unit flag stands for the event.
        yield follow("FIX", "M")
    charged = math.prod(target.sizes) * source.element.bits // 8
    yield _copy("FIX", "L0C to global", target, _rows(target)[0], charged=charged)


@_rule("sync_block_lock")
def _lock(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    return [Instruction(Kind.LOCK, "S"), run("S", figures.CROSS_CORE_LATENCY)]


@_rule("sync_block_unlock")
def _unlock(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    return [follow("S", "MTE3"), run("S", figures.COPY_START), Instruction(Kind.UNLOCK, "S")]


# Products


def _product(operands: Sequence[Any], is_biased: bool, chip: Chip) -> Iterator[Instruction]:
    """The library cuts the depth into parts, whose operands alternate between the halves of L0A and L0B."""
    a, _, _, m, k, n = operands[:6]
    accumulator, a_loaded, b_loaded, a_free, b_free, iteration, *half_events, unit_flag = operands[6 + is_biased :]

    def when(act: Callable[..., Instruction], source: str, target: str, event: int) -> list[Instruction]:
        return [] if event == _NO_EVENT else [act(source, target, event)]

    size, rows = a.element.bits // 8, accumulator.sizes[1] * accumulator.sizes[2]
    columns, granule = round_up(n, _FRACTAL), max(a.block_elements, _FRACTAL)
    longest = round_up(max(rows, accumulator.sizes[0] * accumulator.sizes[3]), granule)
    fitting = chip.memories["L0A"] // size // longest // granule
    part, halves = (fitting // 2 * granule, 2) if fitting > 1 else (granule, 1)
    depths = [min(part, k - start) for start in range(0, k, part)] if m and n else []
    # Unless the caller hands the halves on with events, a product starts only when the one before it is over.
    own = [-2 - half for half, event in enumerate(half_events) if event == _NO_EVENT]
    free = [-2 - half if event == _NO_EVENT else event for half, event in enumerate(half_events)]
    yield from (set_event("M", "MTE1", event) for event in own)
    for index, depth in enumerate(depths or [0]):
        blocks = -(-depth // a.block_elements)
        half = free[(max(iteration, 0) * len(depths) + index) % halves]
        yield wait_event("M", "MTE1", half)
        for path, side, loaded, freed in (("L0A", rows, a_loaded, a_free), ("L0B", columns, b_loaded, b_free)):
            yield from when(wait_event, "MTE2", "MTE1", loaded if index == 0 else _NO_EVENT)
            cycles = side * blocks * BLOCK_BYTES * chip.rates["clock"] / chip.rates[f"L1 to {path}"]
            yield run("MTE1", figures.L0_LOAD_START + cycles)
            yield from when(set_event, "MTE1", "MTE2", freed if index >= len(depths) - 1 else _NO_EVENT)
        cycles = rows // _FRACTAL * columns // _FRACTAL * blocks * (2 if size == 4 else 1)
        yield follow("M", "MTE1")
        if unit_flag and index == 0:  # Each block of L0C is free as soon as it has been stored.
            yield follow("M", "FIX", overlap=cycles)
        yield run("M", figures.CUBE_START + cycles, figures.CUBE_LATENCY - figures.CUBE_START)
        yield set_event("M", "MTE1", half)
    yield from (wait_event("M", "MTE1", event) for event in own)


# Vector routines


def _vector(cost: str, repeats: float, passes: int = 1) -> Instruction:
    """``passes`` instructions, each of which waits for the one before it, that have ``repeats`` repeats in all."""
    per_repeat, latency = figures.VECTOR[cost]
    return run("V", max(repeats * per_repeat, passes * figures.MIN_VECTOR_CYCLES) + (passes - 1) * latency, latency)


def _repeats(rows: int, length: int, bits: int) -> int:
    """Rows of one block share a repeat, and longer ones take whole repeats."""
    row_bytes = -(-length * bits // 8)
    if row_bytes <= BLOCK_BYTES:
        return -(-rows * BLOCK_BYTES // figures.REPEAT_BYTES)
    return rows * -(-row_bytes // figures.REPEAT_BYTES)


def _repeats_of(view: Memref) -> int:
    return _repeats(*_rows(view), view.element.bits)


def _halvings(count: int, ways: int = 2) -> int:
    return math.ceil(math.log(max(count, 1), ways) - 1e-9)


def _is_vectorizable(view: Memref) -> bool:
    if view.element.bits == 1 or not view.sizes or view.sizes[-1] == 1:
        return True
    pitches = [stride for size, stride in zip(view.sizes[:-1], view.strides) if size > 1]
    is_aligned = view.address % BLOCK_BYTES == 0 and all(pitch % view.block_elements == 0 for pitch in pitches)
    return view.strides[-1] == 1 and is_aligned


def _one_by_one(count: int, accesses: int) -> list[Instruction]:
    return _by_scalar("V", count * accesses * figures.SCALAR_ACCESS)


def _elementwise(name: str, operands: Sequence[Any]) -> Iterator[Instruction]:
    count = source_count(name)
    *sources, result = views = _views(operands[: count + 1])
    if name.startswith("copy"):
        views = [sources[0], result := result.laid_out(sources[0].sizes, result.strides)]
    bits = max(view.element.bits for view in views)
    if 0 in result.sizes:
        return
    if not all(map(_is_vectorizable, views)) or (bits == 64 and re.match(_ARITHMETIC, name)):
        yield from _one_by_one(math.prod(result.sizes), len(views))
        return
    spread = [view for view in sources if view.sizes != result.sizes]
    rows, length = _rows(*(view for view in views if view.sizes == result.sizes))
    if spread:
        rows, length = math.prod(result.sizes[:-1]), result.sizes[-1]
    for view in spread:
        if view.sizes[-1] != length:
            yield _vector("broadcast block", -(-math.prod(view.sizes) // 8))
            yield follow("V", "V")
    default = "cast" if "cast" in name else "binary" if len(sources) > 1 else "unary" if name[0] == "v" else "copy"
    cost = next((cost for start, cost in _UNARY_COSTS.items() if name.startswith(start, 1)), default)
    slowdown = 2 if bits == 16 and cost in figures.SLOWER_IN_HALF else 1
    yield _vector(cost, slowdown * _repeats(rows, length, bits))


@_rule("(enablevcg?_)?reduce_")
def _reduce(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    source = operands[0]
    layout = re.search(r"_(r|ar|ra|aar|ara|ra0a1)_", name)
    axis = layout[1].index("r") if layout else 0
    length, count, bits = source.sizes[axis], math.prod(source.sizes), source.element.bits
    if bits == 64 or not _is_vectorizable(source):
        return _one_by_one(count, 1)
    if axis < len(source.sizes) - 1:
        steps = 3 if "with_index" in name else 1  # a comparison and two selections
        return [_vector("binary", steps * _repeats_of(source), steps * max(_halvings(length), 1))]
    rows, repeats = count // length, _repeats(count // length, length, bits)
    if "with_index" in name:
        return [_vector("reduce repeat", repeats), *_one_by_one(rows, 2)]
    if name.startswith("enablevcg"):
        passes = max(_halvings(length, source.block_elements), 1)
        return [_vector("reduce block", repeats + (passes - 1) * max(repeats / 8, rows / 8), passes)]
    # Each row is folded onto its first repeat, which one instruction reduces if there is one for its type.
    folds = _halvings(-(-length * bits // 8 // figures.REPEAT_BYTES))
    folded = [_vector("binary", max(repeats - rows, 1), folds), follow("V", "V")] if folds else []
    if name.startswith("enablevc"):
        return [*folded, _vector("reduce repeat", rows)]
    return [*folded, _vector("binary", 3 * rows, 3), *_one_by_one(rows, source.block_elements)]


@_rule("cum(sum|prod)")
def _scan(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    source = operands[0]
    if re.search("_a*r_", name) or not _is_vectorizable(source):
        return _one_by_one(math.prod(source.sizes), 2)
    rows = math.prod(source.sizes[:-1])
    return [_vector("binary", _repeats(rows, source.sizes[-1], source.element.bits), source.sizes["_ara_" in name])]


@_rule("sort_")
def _sort(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    """Runs of 32 pairs of a value and an index are sorted, merged four at a time, and taken apart again."""
    count = math.prod(operands[0].sizes)
    repeats, passes = -(-count // 64), _halvings(-(-count // 32), 4)
    merges = [_vector("merge", passes * repeats, passes), follow("V", "V")] if passes else []
    results = 2 if "with_index" in name else 1
    return [_vector("sort 32", 2 * repeats, 2), follow("V", "V"), *merges, _vector("compress", 2 * results * repeats)]


@_rule(r"broadcast_(?!scalar)")
def _broadcast(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    source, result = operands[:2]
    if not _is_vectorizable(result):
        return _one_by_one(math.prod(result.sizes), 1)
    rows = math.prod(result.sizes[:-1])
    fill = _vector("copy", _repeats(rows, result.sizes[-1], result.element.bits))
    if source.sizes[-1] == result.sizes[-1]:
        return [fill]
    return [_vector("broadcast block", -(-math.prod(source.sizes) // 8)), follow("V", "V"), fill]


@_rule("arange")
def _arange(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    """The scalar unit writes the first block, and each pass doubles what is there."""
    result = operands[0]
    passes = max(_halvings(_bytes(result) // BLOCK_BYTES), 1)
    return [*_one_by_one(result.block_elements, 1), _vector("unary", _repeats_of(result), passes)]


@_rule("flip")
def _flip(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    return _one_by_one(math.prod(operands[0].sizes), 2)


@_rule("transpose|gather|(de)?interleave")
def _rearrange(name: str, operands: Sequence[Any]) -> Iterable[Instruction]:
    result = operands[source_count(name)]
    if "without_last_axis" in name:
        return [_vector("copy", _repeats(math.prod(result.sizes[:-1]), result.sizes[-1], result.element.bits))]
    if name.startswith("deinterleave"):
        return [_vector("compress", _repeats_of(operands[0]))]
    return [_vector("transpose" if name.startswith("transpose") else "gather", _repeats_of(result))]
