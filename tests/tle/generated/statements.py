"""Lines of straight code. A rule returns ``None`` where it does not apply."""

from . import addresses, expressions
from .addresses import listed
from .expressions import buffer_like, number, tensor, value_of


def indented(lines):
    return [f"    {line}" for line in lines]


def new_tensor(context):
    shape, dtype = context.shape(), context.dtype()
    value = tensor(context, shape, dtype)
    return [f"{context.declare('tensor', shape, dtype)} = {value}"]


def update_tensor(context):
    if not (target := context.find("tensor", writable=True)):
        return None
    name, shape, dtype = target.name, target.shape, target.dtype
    if dtype == "float32" and len(shape) == 2 and context.chance(0.3):
        return [f"{name} = {expressions.dot(context, shape, dtype, 0, total=name)}"]
    if context.chance(0.3):
        return [f"{name} = {expressions.insert_slice(context, shape, dtype, 0, whole=name)}"]
    return [f"{name} = {context.random.choice(['', f'{name} + ', f'{name} - '])}{tensor(context, shape, dtype, 1)}"]


def new_integer(context):
    value = f"tl.load(index + {addresses.integer(context)}) + 1"
    context.integers.append(context.draft.name("k"))
    return [f"{context.integers[-1]} = {value}"]


def pointers(context):
    if moved := context.find("pointers", writable=True):
        return [f"{moved.name} = {moved.name} + {context.random.choice(['n', moved.shape[-1]])}"]
    shape, dtype = context.shape(), context.dtype()
    value = addresses.input_pointers(context, shape, dtype)
    return [f"{context.declare('pointers', shape, dtype)} = {value}"]


def new_buffer(context):
    shape, dtype = context.shape(), context.dtype()
    if context.chance(0.3):
        value = tensor(context, shape, dtype, 1)
        return [f"{context.declare('buffer', shape, dtype)} = dsa.to_buffer({value}, dsa.UB)"]
    name = context.draft.name("b")
    lines = [f"{name} = dsa.alloc({listed(shape)}, tl.{dtype}, dsa.UB)", *fill(context, name, shape, dtype)]
    context.declare("buffer", shape, dtype, name=name)
    return lines


def fill(context, buffer, shape, dtype):
    """Writes every lane of a buffer."""
    rules = {_copy_in: 5, _copy_block: 1, _copy_gathered: 2, _copy_rows: 1, _bind: 3, _copy_buffer: 2}
    return context.choose(rules, buffer, shape, dtype)


def _copy_in(context, buffer, shape, dtype):
    masking = f", mask={addresses.mask(context, shape)}, other={number(context, dtype)}" if context.chance(0.3) else ""
    return [f"dsa.copy({addresses.input_pointers(context, shape, dtype)}, {buffer}, {listed(shape)}{masking})"]


def _copy_block(context, buffer, shape, dtype):
    pointer = addresses.block_pointer(context, shape, dtype, [size + 3 for size in shape])
    return [f"dsa.copy({pointer}, {buffer}, {listed(shape)})"]


def _copy_gathered(context, buffer, shape, dtype):
    rows, mask = addresses.gathered_pointers(context, shape, dtype)
    return [f"dsa.copy({rows}, {buffer}, mask={mask}, other={number(context, dtype)})"]


def _copy_rows(context, buffer, shape, dtype):
    if len(shape) != 2 or shape[0] > 17:
        return None
    row, columns = context.draft.name("i"), shape[1]
    source = f"in_{dtype} + (tl.load(index + {row}) + 1) * {columns} + tl.arange(0, {columns})[None, :]"
    view = f"dsa.subview({buffer}, [{row}, 0], [1, {columns}], [1, 1])"
    loop = context.random.choice(["range", "dsa.parallel"])
    return [f"for {row} in {loop}({shape[0]}):", f"    dsa.copy({source}, {view}, [1, {columns}])"]


def _bind(context, buffer, shape, dtype):
    return [f"dsa.to_buffer({tensor(context, shape, dtype, 1)}, bind_buffer={buffer})"]


def _copy_buffer(context, buffer, shape, dtype):
    source = buffer_like(context, shape, dtype)
    return source and [f"dsa.copy({source}, {buffer})"]


def _some_destination(context):
    if whole := context.find("buffer", writable=True):
        shape = addresses.smaller(context, whole.shape) if context.chance(0.4) else whole.shape
        return buffer_like(context, shape, whole.dtype, writable=True), shape, whole.dtype


def overwrite(context):
    destination = _some_destination(context)
    return destination and fill(context, *destination)


def overwrite_part(context):
    """What the copy leaves out keeps its contents."""
    if not (destination := _some_destination(context)):
        return None
    buffer, shape, dtype = destination
    source = (
        buffer_like(context, shape, dtype) if context.chance(0.3) else addresses.input_pointers(context, shape, dtype)
    )
    other = f", other={number(context, dtype)}" if context.chance(0.3) else ""
    masking = f", mask={addresses.mask(context, shape)}{other}" if context.chance(0.3) else ""
    return [f"dsa.copy({source}, {buffer}, {listed(addresses.extents(context, shape))}{masking})"]


def tail(context):
    """A buffer whose tail stays undefined, and is dropped."""
    shape, dtype, buffer = context.shape(), context.dtype(), context.draft.name("b")
    extents = addresses.extents(context, shape)
    lines = [
        f"{buffer} = dsa.alloc({listed(shape)}, tl.{dtype}, dsa.UB)",
        f"dsa.copy({addresses.input_pointers(context, shape, dtype)}, {buffer}, {listed(extents)})",
    ]
    if context.chance(0.5):
        lines.append(f"dsa.add({buffer}, {buffer_like(context, shape, dtype) or buffer}, {buffer})")
    if context.chance(0.5):
        return [*lines, f"dsa.copy({buffer}, {addresses.output_pointers(context, shape, dtype)}, {listed(extents)})"]
    value = f"tl.where({addresses.box_mask(shape, extents)}, dsa.to_tensor({buffer}), {number(context, dtype)})"
    return [*lines, f"{context.declare('tensor', shape, dtype)} = {value}"]


def buffer_arithmetic(context):
    if not (destination := _some_destination(context)):
        return None
    result, shape, dtype = destination
    name = context.random.choice(["add", "add", "sub", "mul", "max", "min"] + ["div"] * ("float" not in dtype))
    left, right = (buffer_like(context, shape, dtype) for _ in range(2))
    if name == "div":
        right = f"dsa.to_buffer(({tensor(context, shape, dtype, 0)} & 3) + 1, dsa.UB)"
    return [f"dsa.{name}({left}, {right}, {result})"]


def new_view(context):
    if whole := context.find("buffer"):
        shape = addresses.smaller(context, whole.shape)
        view = f"dsa.subview({whole.name}, {addresses.window(context, whole.shape, shape)})"
        return [f"{context.declare('buffer', shape, whole.dtype, whole.writable)} = {view}"]


def rebind_buffer(context):
    """Makes a variable name other storage, which a loop or a branch then has to carry."""
    if not (first := context.find("buffer", writable=True)):
        return None
    second = context.find("buffer", lambda other: other != first, shape=first.shape, dtype=first.dtype, writable=True)
    if second:
        return [f"{first.name}, {second.name} = {second.name}, {first.name}"]
    other = buffer_like(context, first.shape, first.dtype, writable=True)
    fresh = f"dsa.to_buffer({tensor(context, first.shape, first.dtype, 1)}, dsa.UB)"
    return [f"{first.name} = {fresh if other == first.name else other}"]


def emit(context, variable):
    """Stores a variable, or some of it, where it will be compared."""
    shape = variable.shape
    destination = addresses.output_pointers(context, shape, variable.dtype)
    masking = f", mask={addresses.mask(context, shape)}" if context.chance(0.2) else ""
    if variable.kind == "tensor" or context.chance(0.2):
        return [f"tl.store({destination}, {value_of(variable)}{masking})"]
    extents = addresses.extents(context, shape) if context.chance(0.25) else shape
    return [f"dsa.copy({variable.name}, {destination}, {listed(extents)}{masking})"]


def store(context):
    variable = context.find("buffer") if context.chance(0.5) else context.find("tensor")
    return variable and emit(context, variable)


def round_trip(context):
    """Reads back, in other lanes, what the program has just stored."""
    size, dtype = context.size(), context.dtype()
    place, lanes = f"out_{dtype} + {context.reserve(size)}", f"tl.arange(0, {size})"
    lines = [f"tl.store({place} + {lanes}, {tensor(context, (size,), dtype, 1)})"]
    return [*lines, f"{context.declare('tensor', (size,), dtype)} = tl.load({place} + ({size - 1} - {lanes}))"]


def atomic(context):
    shape = context.shape()
    name, dtype = context.random.choice([("add", "float32"), ("add", "int32"), ("max", "int32")])
    value = tensor(context, shape, dtype, 1) + (" + 77" if name == "max" else "")
    masking = f", mask={addresses.mask(context, shape)}" if context.chance(0.4) else ""
    return [f"tl.atomic_{name}({addresses.output_pointers(context, shape, dtype, shared=True)}, {value}{masking})"]


RULES = {
    new_tensor: 8, update_tensor: 8, new_integer: 1, pointers: 2, new_buffer: 6, overwrite: 6, overwrite_part: 4,
    tail: 2, buffer_arithmetic: 5, new_view: 3, rebind_buffer: 3, store: 2, round_trip: 0.7, atomic: 0.7,
}  # fmt: skip
