"""Text for a tensor of a wanted shape and dtype. A rule returns ``None`` where it does not apply."""

import math

from . import addresses
from .addresses import listed
from .context import fits, is_float


def tensor(context, shape, dtype, depth=2):
    return context.choose(_LEAVES if depth == 0 or context.chance(0.2) else _OPERATIONS, shape, dtype, depth - 1)


def cast(text, source, dtype):
    if source == dtype:
        return text
    return f"{text}.to(tl.int32).to(tl.uint8)" if dtype == "uint8" and is_float(source) else f"{text}.to(tl.{dtype})"


def number(context, dtype):
    return context.random.randint(0 if dtype == "uint8" else -3, 3)


def value_of(variable):
    return variable.name if variable.kind == "tensor" else f"dsa.to_tensor({variable.name})"


def buffer_like(context, shape, dtype, **wanted):
    """A buffer of exactly that shape, or a view of a larger one."""
    buffer = context.find("buffer", lambda buffer: addresses.contains(buffer.shape, shape), dtype=dtype, **wanted)
    if buffer and buffer.shape != shape:
        return f"dsa.subview({buffer.name}, {addresses.window(context, buffer.shape, shape)})"
    return buffer and buffer.name


def _some_value(context, accept=lambda variable: True):
    kinds = context.random.sample(["tensor", "buffer"], 2)
    return context.find(kinds[0], accept) or context.find(kinds[1], accept)


def variable(context, shape, dtype, depth):
    found = _some_value(context, lambda variable: variable.shape == shape)
    return found and cast(value_of(found), found.dtype, dtype)


def view(context, shape, dtype, depth):
    buffer = buffer_like(context, shape, dtype)
    return buffer and f"dsa.to_tensor({buffer})"


def slice_of_variable(context, shape, dtype, depth):
    if found := _some_value(context, lambda variable: addresses.contains(variable.shape, shape)):
        window = addresses.window(context, found.shape, shape)
        return cast(f"dsa.extract_slice({value_of(found)}, {window})", found.dtype, dtype)


def element(context, shape, dtype, depth):
    if found := _some_value(context):
        indices = listed(addresses.offset(context, size - 1) for size in found.shape)
        scalar = cast(f"dsa.extract_element({value_of(found)}, {indices})", found.dtype, dtype)
        return f"tl.full({listed(shape)}, {scalar}, tl.{dtype})"


def load(context, shape, dtype, depth):
    return f"tl.load({addresses.input_pointers(context, shape, dtype)})"


def masked_load(context, shape, dtype, depth):
    pointers, mask = addresses.input_pointers(context, shape, dtype), addresses.mask(context, shape)
    if context.chance(0.3):
        pointers, mask = addresses.gathered_pointers(context, shape, dtype)
    if context.chance(0.3):
        return f"tl.where({mask}, tl.load({pointers}, mask={mask}) + 1, {number(context, dtype)})"
    return f"tl.load({pointers}, mask={mask}, other={number(context, dtype)})"


def block_load(context, shape, dtype, depth):
    pointer = addresses.block_pointer(context, shape, dtype, addresses.extents(context, shape))
    if context.chance(0.3):
        pointer = f"tl.advance({pointer}, {listed(context.random.randint(-1, 2) for _ in shape)})"
    return f'tl.load({pointer}, boundary_check={listed(range(len(shape)))}, padding_option="zero")'


def ramp(context, shape, dtype, depth):
    offsets, _ = addresses.layout(context, shape)
    return cast(f"(({offsets} + {addresses.integer(context)}) % 5)", "int32", dtype)


def constant(context, shape, dtype, depth):
    return f"tl.full({listed(shape)}, {number(context, dtype)}, tl.{dtype})"


def arithmetic(context, shape, dtype, depth):
    left = tensor(context, shape, dtype, depth)
    right = tensor(context, shape, dtype, depth) if context.chance(0.7) else number(context, dtype)
    return f"({left} {context.random.choice('++--*' if is_float(dtype) else '++--**&|^')} {right})"


def unary(context, shape, dtype, depth):
    forms = ["(-{})", "tl.abs({})"]
    if dtype == "float32":
        # Rounded far from any tie, so that approximate functions still give one answer.
        forms += [
            "tl.floor({} / 4 + 0.125)",
            "tl.floor(tl.exp({} % 4) + 0.5)",
            "tl.floor(tl.sqrt(tl.abs({} % 64) + 0.5))",
        ]
    elif not is_float(dtype):
        forms += ["({} // 3)", "({} % 5)", "({} >> 1)", "({} << 2)"]
    return context.random.choice(forms).format(tensor(context, shape, dtype, depth))


def extreme(context, shape, dtype, depth):
    left, right = (tensor(context, shape, dtype, depth) for _ in range(2))
    return f"tl.{context.random.choice(['maximum', 'minimum'])}({left}, {right}).to(tl.{dtype})"


def where(context, shape, dtype, depth):
    condition = addresses.mask(context, shape)
    if context.chance(0.5):
        condition = f"{tensor(context, shape, context.dtype(), 0)} {context.random.choice(['<', '>=', '==', '!='])} 1"
    return f"tl.where({condition}, {tensor(context, shape, dtype, depth)}, {tensor(context, shape, dtype, 0)})"


def conversion(context, shape, dtype, depth):
    source = context.dtype()
    return source != dtype and cast(tensor(context, shape, source, depth), source, dtype)


def broadcast(context, shape, dtype, depth):
    if len(shape) > 1:
        axis = context.random.randrange(len(shape))
        vector = addresses.along(tensor(context, (shape[axis],), dtype, depth), axis, len(shape))
        if context.chance(0.5):
            return f"tl.broadcast_to({vector}, {listed(shape)})"
        return f"({tensor(context, shape, dtype, depth)} - {vector})"


def permutation(context, shape, dtype, depth):
    if len(shape) > 1:
        order = [1, 0] if len(shape) == 2 else context.random.sample(range(3), 3)
        source = tuple(shape[order.index(axis)] for axis in range(len(shape)))
        return f"tl.permute({tensor(context, source, dtype, depth)}, {listed(order)})"


def reshape(context, shape, dtype, depth):
    total = math.prod(shape)
    rows = context.random.choice([rows for rows in range(1, 49) if total % rows == 0])
    source = (total,) if rows == 1 and total <= 64 else (rows, total // rows)
    return max(source) <= 64 and f"tl.reshape({tensor(context, source, dtype, depth)}, {listed(shape)})"


def pair(context, shape, dtype, depth):
    if len(shape) > 1 and shape[-1] == 2:
        return f"tl.join({tensor(context, shape[:-1], dtype, depth)}, {tensor(context, shape[:-1], dtype, 0)})"
    return (
        fits((*shape, 2)) and f"tl.split({tensor(context, (*shape, 2), dtype, depth)})[{context.random.randint(0, 1)}]"
    )


def reduction(context, shape, dtype, depth):
    if context.chance(0.25):
        scalar = f"tl.{context.random.choice(['sum', 'max'])}({tensor(context, context.shape(1), dtype, depth)}, 0)"
        return f"({tensor(context, shape, dtype, 0)} - {scalar}.to(tl.{dtype}))"
    axis = context.random.randint(0, len(shape))
    source = (*shape[:axis], context.size(), *shape[axis:])
    name = context.random.choices(["sum", "max", "min", "argmax"], [4, 2, 1, 1])[0]
    return fits(source) and f"tl.{name}({tensor(context, source, dtype, depth)}, {axis}).to(tl.{dtype})"


def scan(context, shape, dtype, depth):
    return f"tl.cumsum({tensor(context, shape, dtype, depth)}, {context.random.randrange(len(shape))}).to(tl.{dtype})"


def gather(context, shape, dtype, depth):
    axis = context.random.randrange(len(shape))
    indices = f"({ramp(context, shape, 'int32', 0)} * 3 % {shape[axis]})"
    return f"tl.gather({tensor(context, shape, dtype, depth)}, {indices}, {axis})"


def extract_slice(context, shape, dtype, depth):
    whole = tuple(size + context.random.choice([0, 0, 3, size]) for size in shape)
    window = addresses.window(context, whole, shape)
    return fits(whole) and f"dsa.extract_slice({tensor(context, whole, dtype, depth)}, {window})"


def insert_slice(context, shape, dtype, depth, whole=None):
    sizes = addresses.smaller(context, shape)
    whole, part = whole or tensor(context, shape, dtype, depth), tensor(context, sizes, dtype, depth)
    return f"dsa.insert_slice({whole}, {part}, {addresses.window(context, shape, sizes)})"


def dot(context, shape, dtype, depth, total=None):
    if len(shape) != 2:
        return None
    source = next((candidate for candidate in context.draft.dtypes if is_float(candidate)), "float16")
    if "int8" in context.draft.dtypes and not total:
        source = "int8"
    inner = context.random.choice([context.size(), 16])
    operands = [tensor(context, sizes, source, 0) for sizes in ((shape[0], inner), (inner, shape[1]))]
    for side, operand in enumerate(operands):
        if operand.startswith("tl.load(") and context.chance(0.3):
            operands[side] = f"dsa.to_tensor(dsa.to_buffer({operand}, dsa.L1))"
    if total or (source != "int8" and context.chance(0.3)):
        operands.append(total or tensor(context, shape, "float32", 0))
    return cast(f"tl.dot({', '.join(operands)})", "int32" if source == "int8" else "float32", dtype)


_LEAVES = {
    variable: 24, view: 10, slice_of_variable: 5, element: 1, load: 4, masked_load: 4, block_load: 1, ramp: 1,
    constant: 1,
}  # fmt: skip
_OPERATIONS = {
    arithmetic: 10, unary: 3, extreme: 2, where: 3, conversion: 2, broadcast: 3, permutation: 3, reshape: 1, pair: 0.5,
    reduction: 4, scan: 1, gather: 0.5, extract_slice: 2, insert_slice: 3, dot: 4,
}  # fmt: skip
