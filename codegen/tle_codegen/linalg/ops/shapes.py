"""Ops that make, move and slice the elements of tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from tle_codegen import ir
from tle_codegen.analysis.axes import reshape_groups
from tle_codegen.linalg.emitter import Emitter
from tle_codegen.linalg.ops.table import lowers
from tle_codegen.linalg.text import Mixed, Ref, dictionary, join, static, tensor_text, typed


@lowers("tt.make_range")
def make_range(emitter: Emitter, op: ir.Operation) -> Ref:
    type = op.result.type
    result, unused = emitter.fresh(type), emitter.fresh(ir.I32)
    attributes = '{indexing_maps = [affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]}'
    with emitter.region(f"linalg.generic {attributes} outs({typed([emitter.empty(type)])})", [result]):
        emitter.raw(f"^bb0({unused}: i32):")
        index = emitter.value("linalg.index 0 : index", "index")
        number = emitter.value(f"arith.index_cast {index} : index to i32", ir.I32)
        emitter.line(f"linalg.yield {number} : i32")
    emitter.line(f"}} -> {type}")
    if not op.attrs["start"]:
        return result
    start = emitter.filled(emitter.constant(op.attrs["start"], ir.I32), type)
    return emitter.value(f"arith.addi {result}, {start} : {type}", type)


@lowers("tt.splat")
def splat(emitter: Emitter, op: ir.Operation) -> Ref:
    return emitter.filled(emitter[op.operands[0]], op.result.type)


@lowers("tt.broadcast")
def broadcast(emitter: Emitter, op: ir.Operation) -> Ref:
    source, type = op.operands[0], op.result.type
    added = [axis for axis, (old, new) in enumerate(zip(source.shape, op.result.shape)) if old != new]
    kept = [size for axis, size in enumerate(source.shape) if axis not in added]
    while expansion := source.defined_by("tt.expand_dims"):
        source = expansion.operands[0]
    narrow = reshaped(emitter, emitter[source], source.shape, kept, source.element)
    return emitter.value(
        f"linalg.broadcast ins({typed([narrow])}) outs({typed([emitter.empty(type)])}) dimensions = {added}", type
    )


@lowers("tt.reshape", "tt.expand_dims")
def reshape(emitter: Emitter, op: ir.Operation) -> Ref:
    source = op.operands[0]
    return reshaped(emitter, emitter[source], source.shape, op.result.shape, source.element)


def reshaped(emitter: Emitter, tensor: Ref, old: Sequence[int], new: Sequence[int], element: ir.ElementType) -> Ref:
    """Merges axes no further than it must, then splits them."""
    if tuple(old) == tuple(new):
        return tensor
    groups = reshape_groups(old, new)
    old_runs, new_runs = (_runs([group[side] for group in groups], len(shape)) for side, shape in enumerate((old, new)))
    middle = tensor_text([math.prod(old[axis] for axis in run) for run in old_runs], element)
    if len(old_runs) < len(old):
        tensor = emitter.value(f"tensor.collapse_shape {tensor} {old_runs} : {tensor.type} into {middle}", middle)
    if len(new_runs) < len(new):
        type = tensor_text(new, element)
        tensor = emitter.value(
            f"tensor.expand_shape {tensor} {new_runs} output_shape {list(new)} : {middle} into {type}", type
        )
    return tensor


def _runs(groups: Sequence[Sequence[int]], rank: int) -> list[list[int]]:
    """The groups, with each axis of size 1 added to the one before it, or else to the first."""
    edges = [0, *(group[0] for group in groups[1:]), rank] if groups else []
    return [list(range(start, end)) for start, end in pairwise(edges)]


@lowers("tt.trans")
def transpose(emitter: Emitter, op: ir.Operation) -> Ref:
    source, type, order = emitter[op.operands[0]], op.result.type, list(op.attrs["order"])
    return emitter.value(
        f"linalg.transpose ins({typed([source])}) outs({typed([emitter.empty(type)])}) permutation = {order}", type
    )


@lowers("tle.extract_element")
def extract_element(emitter: Emitter, op: ir.Operation) -> Ref:
    tensor, *indices = op.operands
    return extracted(emitter, op, emitter[tensor], [emitter.index(index) for index in indices], op.result.element)


def extracted(emitter: Emitter, op: ir.Operation, tensor: Ref, index: Sequence[Ref], element: ir.ElementType) -> Ref:
    attributes = dictionary(emitter.profile.element_attributes(op))
    return emitter.value(f"tensor.extract {tensor}[{join(index)}]{attributes} : {tensor.type}", element)


@lowers("tle.extract_slice")
def extract_slice(emitter: Emitter, op: ir.Operation) -> Ref:
    tensor, *offsets = op.operands
    starts = [emitter.mixed(offset) for offset in offsets]
    return sliced(emitter, tensor, starts, op.result.shape, op.attrs["strides"])


def sliced(
    emitter: Emitter, tensor: ir.Value, starts: Sequence[Mixed], sizes: Sequence[Mixed], steps: Sequence[int] = ()
) -> Ref:
    source = emitter[tensor]
    if tuple(sizes) == tensor.shape:
        return source
    type = tensor_text(map(static, sizes), tensor.element)
    return emitter.value(f"tensor.extract_slice {source}{window(starts, sizes, steps)} : {source.type} to {type}", type)


@lowers("tle.insert_slice")
def insert_slice(emitter: Emitter, op: ir.Operation) -> Ref:
    whole, part = emitter.refs(op.operands[:2])
    place = window([emitter.mixed(offset) for offset in op.operands[2:]], op.operands[1].shape, op.attrs["strides"])
    return emitter.value(f"tensor.insert_slice {part} into {whole}{place} : {part.type} into {whole.type}", whole.type)


def window(starts: Sequence[Mixed], sizes: Sequence[Mixed], steps: Sequence[int] = ()) -> str:
    return f"[{join(starts)}] [{join(sizes)}] [{join(steps or [1] * len(sizes))}]"
