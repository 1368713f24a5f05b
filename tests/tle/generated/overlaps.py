"""Accesses to one region of an output, through arguments that overlap. No other program touches the region."""

from . import addresses
from .addresses import listed
from .case import TRIP_LIMIT
from .control import bounds
from .expressions import tensor
from .statements import emit, indented


def overlapping_arguments(context, dtype):
    """Two pointers to one element of an output, through different arguments, and the index of that element."""
    shift = context.random.choice([0, 0, 0, 1, 3, 16, 16, 32])
    return context.random.sample([f"out_{dtype} + {shift}", f"alias_{dtype}_{shift}"], 2), shift


def _store(context, pointers, shape, dtype):
    masking = f", mask={addresses.mask(context, shape)}" if context.chance(0.2) else ""
    return [f"tl.store({pointers}, {tensor(context, shape, dtype, 0)} + 1{masking})"]


def _copy_out(context, pointers, shape, dtype):
    buffer = context.find("buffer", shape=shape, dtype=dtype)
    return buffer and [f"dsa.copy({buffer.name}, {pointers}, {listed(shape)})"]


def _add(context, pointers, shape, dtype):
    return dtype in ("float32", "int32") and [f"tl.atomic_add({pointers}, {tensor(context, shape, dtype, 0)})"]


def _load(context, pointers, shape, dtype):
    return [f"{context.declare('tensor', shape, dtype)} = tl.load({pointers})"]


def _copy_in(context, pointers, shape, dtype):
    buffer = context.declare("buffer", shape, dtype)
    return [f"{buffer} = dsa.alloc({listed(shape)}, tl.{dtype}, dsa.UB)", f"dsa.copy({pointers}, {buffer})"]


_WRITES, _READS = {_store: 5, _copy_out: 5, _add: 1}, {_load: 3, _copy_in: 2}


def accesses(context):
    """Reads and writes in any order, perhaps in a loop whose iterations reach into each other's tiles."""
    shape, dtype = context.shape(context.random.randint(1, 2)), context.dtype()
    (offsets, span), (arguments, shift) = addresses.layout(context, shape), overlapping_arguments(context, dtype)
    if context.chance(0.15):
        arguments = [arguments[0]] * 2  # then the pointers are derived from one argument
    index = context.chance(0.6) and context.draft.name("i")
    stride = context.random.choice([0, shape[-1], span]) if index else 0
    place = context.reserve(shift + 2 * span + stride * TRIP_LIMIT + 4, aligned=context.chance(0.5))
    bases = [context.draft.name("p") for _ in arguments]
    distances = context.random.sample([0, context.random.choice([0, 1, stride, span, "n % 4"])], 2)
    lines = [f"{base} = {argument} + {place} + {away}" for base, argument, away in zip(bases, arguments, distances)]
    lines += _store(context, f"{bases[0]} + {offsets}", shape, dtype)

    inner = context.inner(index) if index else context
    known, body = len(inner.variables), []
    kinds = context.random.sample([_READS, _WRITES], 2) + context.random.choice([[], [_READS], [_WRITES]])
    for rules, base in zip(kinds, bases[::-1] * 2):
        body += inner.choose(rules, f"{base} + {f'{index} * {stride} + ' if stride else ''}{offsets}", shape, dtype)
    if not index:
        return lines + body
    body += [line for variable in inner.variables[known:] for line in emit(inner, variable)]
    loop = context.random.choice(["range({})", "tl.range({}, num_stages=3)", "dsa.pipeline({}, num_stages=3)"])
    return [*lines, f"for {index} in {loop.format(bounds(context))}:", *indented(body)]
