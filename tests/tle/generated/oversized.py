"""Tiles of the sizes that GPU kernels use, and larger, which an Ascend core can hold only in strips."""

from . import addresses
from .addresses import indices, listed
from .context import Variable
from .expressions import cast, number
from .statements import indented

_MATRICES = [(128, 256), (256, 256), (128, 512), (200, 330), (512, 128), (64, 1024), (1031, 48)]
_ROWS = [(4, 16384), (1, 65536), (2, 30011)]


def _load(context, shape, dtype):
    pointers = addresses.rows(
        f"large_{dtype} + {addresses.integer(context)} * 16", shape, context.random.choice([0, 16])
    )
    if context.chance(0.5):
        return f"tl.load({pointers})"
    return f"tl.load({pointers}, mask={_mask(context, shape)}, other={number(context, dtype) * context.chance(0.3)})"


def _mask(context, shape):
    return addresses.box_mask(
        shape, [context.random.choice([size, f"{size} - m", f"{size // 2} + n"]) for size in shape]
    )


def _operand(context, shape, dtype):
    if context.chance(0.3):
        return f"tl.trans({_load(context, shape[::-1], dtype)})"
    return _load(context, shape, dtype)


def _product(context, shape, total=""):
    depth, dtype = context.random.choice([32, 64, 128, 512, 1000]), context.random.choice(["float16", "bfloat16"])
    operands = [_operand(context, sizes, dtype) for sizes in ((shape[0], depth), (depth, shape[1]))]
    return f"tl.dot({', '.join(operands)}{total and ', '}{total})"


def _value(context, shape, summed_axis):
    """A float32 tile. Reductions are all along one axis, since a loop that needs both whole cannot be cut."""
    found = context.find("tensor", shape=shape)
    left = found.name if found else cast(_load(context, shape, dtype := context.dtype()), dtype, "float32")
    spread = ["[None, :]", "[:, None]"][summed_axis]
    vector = f"tl.load(large_float32 + {indices(shape, context.random.randrange(2))})"
    forms = [
        f"({left} + {cast(_load(context, shape, dtype := context.dtype()), dtype, 'float32')})",
        f"({left} - tl.{context.random.choice(['max', 'min'])}({left}, {summed_axis}){spread})",
        f"({left} * {vector})",
        f"tl.where({indices(shape, 0)} <= {indices(shape, 1)} + n, {left}, 1)",
        f"tl.maximum({left}, 0)",
        f"({left} - {_product(context, shape)})",
    ]
    return context.random.choices(forms, [3, 3, 1, 1, 1, 2 * (shape in _MATRICES)])[0]


def _store(context, variable):
    shape, dtype = variable.shape, context.random.choice(["float32", "float32", "int32"])
    pointers = addresses.rows(f"out_{dtype} + {context.reserve(shape[0] * shape[1], aligned=True)}", shape)
    masking = f", mask={_mask(context, shape)}" if context.chance(0.4) else ""
    return f"tl.store({pointers}, {cast(variable.name, 'float32', dtype)}{masking})"


def _result(context, variable):
    """Stores a tile, what it reduces to, or its product with another."""
    shape, axis, name = variable.shape, context.random.randrange(2), context.draft.name("t")
    if shape in _MATRICES and context.chance(0.3):
        small = f"({variable.name}.to(tl.int32) & 3).to(tl.float16)"
        product = Variable(name, "tensor", (shape[0], 64), "float32")
        return [f"{name} = tl.dot({small}, {_operand(context, (shape[1], 64), 'float16')})", _store(context, product)]
    if context.chance(0.6):
        return [_store(context, variable)]
    reduced = f"tl.{context.random.choice(['sum', 'max', 'argmax'])}({variable.name}, {axis}).to(tl.float32)"
    size = shape[1 - axis]
    return [f"tl.store(out_float32 + {context.reserve(size, aligned=True)} + tl.arange(0, {size}), {reduced})"]


def tiles(context):
    shape, axis = context.random.choice(_MATRICES + _ROWS), context.random.randrange(2)
    lines = []
    for _ in range(context.random.randint(1, 2)):
        value = _value(context, shape, axis)
        lines.append(f"{context.declare('tensor', shape, 'float32')} = {value}")
    if context.chance(0.6):
        index = context.draft.name("i")
        inner, total = context.inner(index), context.declare("tensor", shape, "float32")
        update = f"{total} + {_value(inner, shape, axis if shape in _MATRICES else 0)}"
        update = _product(inner, shape, total) if shape in _MATRICES and context.chance(0.5) else update
        lines += [f"{total} = tl.full({listed(shape)}, {context.random.randint(0, 1)}, tl.float32)"]
        lines += [f"for {index} in range({context.random.choice(['2', 'n % 3'])}):", *indented([f"{total} = {update}"])]
    results = [variable for variable in context.variables[:-1] if context.chance(0.3)] + context.variables[-1:]
    context.variables.clear()
    return lines + [line for variable in results for line in _result(context, variable)]
