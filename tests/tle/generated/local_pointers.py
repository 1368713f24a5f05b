"""Loads, stores and atomics through pointers into buffers, among the other uses of those buffers."""

import math

from . import addresses, control, statements
from .addresses import indices, listed
from .expressions import number, tensor
from .statements import indented

_ATOMICS = {"int32": ["add", "max"], "int64": ["add", "max"], "float32": ["add", "max"], "float16": ["add"]}


def _flat(shape):
    return " + ".join(f"{indices(shape, axis)} * {math.prod(shape[axis + 1 :])}" for axis in range(len(shape)))


def _at(buffer, places):
    """Pointers to the elements with these numbers, in row-major order."""
    parts = [f"{places} // {math.prod(buffer.shape[axis + 1 :])} % {size}" for axis, size in enumerate(buffer.shape)]
    return f"dsa.local_ptr({buffer.name}, {listed(parts)})"


def _scattered(context, buffer):
    """Several of these may meet."""
    shape = context.shape(context.random.randint(1, 2))
    loaded = f"tl.load(index + ({_flat(shape)}) % 200) + 1"
    return _at(buffer, f"(({loaded}) * {context.random.choice([1, 7])} + {addresses.integer(context)})"), shape


def _permuted(context, buffer):
    count = math.prod(buffer.shape)
    step = context.random.choice([step for step in (1, 3, 5, 7, 11, 13) if math.gcd(step, count) == 1])
    size = context.random.choice([count, min(count, context.size())])
    return _at(buffer, f"(tl.arange(0, {size}) * {step} + {addresses.integer(context)})"), (size,)


def _box(context, buffer):
    """A part of the buffer, perhaps transposed, by indices or by arithmetic."""
    sizes = addresses.smaller(context, buffer.shape)
    order = context.random.sample(range(len(sizes)), len(sizes)) if context.chance(0.3) else range(len(sizes))
    shape = tuple(sizes[axis] for axis in order)
    starts = [addresses.offset(context, whole - size) for whole, size in zip(buffer.shape, sizes)]
    steps = [indices(shape, order.index(axis)) for axis in range(len(sizes))]
    if context.chance(0.6):
        return f"dsa.local_ptr({buffer.name}, {listed(map('{} + {}'.format, starts, steps))})", shape
    terms = (f"{step} * {buffer.name}.strides[{axis}]" for axis, step in enumerate(steps))
    return f"dsa.local_ptr({buffer.name}, {listed(starts)}) + {' + '.join(terms)}", shape


def _whole(context, buffer):
    return f"dsa.local_ptr({buffer.name})", buffer.shape


def _single(context, buffer):
    return f"dsa.local_ptr({buffer.name}, {listed(addresses.offset(context, size - 1) for size in buffer.shape)})", ()


def _either(context, buffer):
    other = context.find("buffer", shape=buffer.shape, dtype=buffer.dtype, writable=True)
    sides = f"dsa.local_ptr({buffer.name}), dsa.local_ptr({other.name})"
    return f"tl.where({addresses.mask(context, buffer.shape)}, {sides})", buffer.shape


_DISTINCT = {_permuted: 3, _box: 4, _whole: 1, _single: 2}


def _value(context, shape, dtype):
    return tensor(context, shape, dtype, 1) if shape else f"tl.load(in_{dtype} + {addresses.integer(context)})"


def _mask(context, shape):
    if context.chance(0.5):
        return ""
    return f", mask={addresses.mask(context, shape) if shape else addresses.condition(context)}"


def _keep(context, value, shape, dtype):
    value, shape = (value, shape) if shape else (f"tl.full([3], 0, tl.{dtype}) + {value}", (3,))
    return [f"{context.declare('tensor', shape, dtype)} = {value}"]


def load(context):
    buffer = context.find("buffer")
    pointers, shape = context.choose({**_DISTINCT, _scattered: 4, _either: 1}, buffer)
    mask = _mask(context, shape)
    other = f", other={number(context, buffer.dtype)}" if mask else ""
    return _keep(context, f"tl.load({pointers}{mask}{other})", shape, buffer.dtype)


def store(context):
    buffer = context.find("buffer")
    pointers, shape = context.choose(_DISTINCT, buffer)
    return [f"tl.store({pointers}, {_value(context, shape, buffer.dtype)}{_mask(context, shape)})"]


def atomic(context):
    """An old value is used only where no two elements meet."""
    if not (buffer := context.find("buffer", lambda buffer: buffer.dtype in _ATOMICS)):
        return None
    name, is_used = context.random.choice(_ATOMICS[buffer.dtype]), context.chance(0.4)
    pointers, shape = context.choose(_DISTINCT if is_used else {_scattered: 1}, buffer)
    call = f"tl.atomic_{name}({pointers}, {_value(context, shape, buffer.dtype)}"
    return _keep(context, f"{call})", shape, buffer.dtype) if is_used else [f"{call}{_mask(context, shape)})"]


def _block(context):
    outer = len(context.variables)
    lines = [line for _ in range(context.random.randint(1, 3)) for line in context.choose(_STRAIGHT)]
    return indented(lines + control.emit_all(context, context.variables[outer:]))


def loop(context):
    index = context.draft.name("i")
    return [f"for {index} in range({control.bounds(context)}):", *_block(context.inner(index))]


def branch(context):
    return [f"if {addresses.condition(context)}:", *_block(context.inner())]


def walk(context):
    """A loop carries pointers, which move along the last axis."""
    buffer, index, name = context.find("buffer"), context.draft.name("i"), context.draft.name("p")
    inner, size = context.inner(index), (buffer.shape[-1] + 1) // 2
    corner = [*(addresses.offset(context, whole - 1) for whole in buffer.shape[:-1]), f"tl.arange(0, {size})"]
    body = [
        f"tl.store({name}, tl.load({name}) + {tensor(inner, (size,), buffer.dtype, 0)})",
        f"{name} = {name} + {buffer.name}.strides[{len(buffer.shape) - 1}]",
    ]
    head = f"for {index} in range(n % {buffer.shape[-1] - size + 2}):"
    return [f"{name} = dsa.local_ptr({buffer.name}, {listed(corner)})", head, *indented(body)]


_STRAIGHT = {
    load: 5, store: 5, atomic: 6, statements.new_view: 1.5, statements.overwrite: 1, statements.overwrite_part: 1,
    statements.buffer_arithmetic: 1, statements.new_buffer: 1,
}  # fmt: skip


def accesses(context):
    lines = statements.new_buffer(context) + statements.new_buffer(context)
    for _ in range(context.random.randint(2, 5)):
        lines += context.choose({**_STRAIGHT, loop: 6, branch: 3, walk: 2})
    return lines
