"""Concurrent scopes. A sender comes before its receivers, so that the model can run them one after the other."""

from . import addresses
from .addresses import listed
from .context import Context
from .control import block
from .expressions import tensor
from .statements import emit, fill, indented


def scope(keyword, name, lines):
    return [f'with tle.scope({keyword}="{name}"):', *indented(lines)]


def repeated(step, steps, lines):
    return [f"for {step} in range({steps}):", *indented(lines)]


def pipeline_of_roles(context):
    """A producer, perhaps a relay, and one or two consumers."""
    shape, dtype, step = context.shape(context.random.randint(1, 2)), context.dtype(), context.draft.name("i")
    steps = context.random.choice(["n", "4", "pid + 1", "pid % 2 * n"])
    readers = context.random.choices([["consumer"], ["left", "right"]], [3, 1])[0]
    pipes = [context.draft.name("pipe") for _ in range(context.random.choices([1, 2], [3, 1])[0])]
    first, last = pipes[0], pipes[-1]

    lines = []
    for pipe in pipes:
        capacity = context.random.randint(1, 3)
        ring = f"dsa.alloc({listed((capacity, *shape))}, tl.{dtype}, dsa.UB)"
        named = f"readers={readers}, " if pipe == last else ""
        lines.append(f"{pipe} = tle.pipe(capacity={capacity}, {named}tile={ring})")

    filling = fill(context.inner(step, isolated=True), "slot.tile", shape, dtype)
    produce = [f"slot = {first}.writer().acquire({step})", *filling, f"{first}.writer().commit({step})"]
    lines += scope("role", "producer", repeated(step, steps, produce))
    if first != last:
        relay = [
            f"taken = {first}.reader().wait({step}).slot.tile",
            f"dsa.add(taken, taken, {last}.writer().acquire({step}).tile)",
            f"{first}.reader().release({step})",
            f"{last}.writer().commit({step})",
        ]
        lines += scope("role", "relay", repeated(step, steps, relay))
    for name in readers:
        reading, end = context.inner(isolated=True), f'{last}.reader("{name}")'
        start = tensor(reading, shape, dtype, 0)
        total = reading.declare("tensor", shape, dtype)
        consume = [f"{total} = {total} + dsa.to_tensor({end}.wait({step}).slot.tile)", f"{end}.release({step})"]
        loop = repeated(step, steps, block(reading.inner(step), consume))
        lines += scope("role", name, [f"{total} = {start}", *loop, *emit(reading, reading.variables[-1])])
    return lines


def cube_and_vector(context):
    """The cube core leaves products in global memory, and each vector core takes half of their rows."""
    half, columns, inner = (context.random.choice(sizes) for sizes in ([8, 16], [16, 32], [16, 24]))
    step, size, event = context.draft.name("i"), 2 * half * columns, context.random.randrange(8)
    place = f"out_float32 + {context.inner(step).reserve(size)}"

    left = addresses.rows(f"in_float16 + {step} * 16", (2 * half, inner))
    right = addresses.rows("in_float16 + pid * 16", (inner, columns))
    multiply = [
        f"tl.store({addresses.rows(place, (2 * half, columns))}, tl.dot(tl.load({left}), tl.load({right})))",
        f'dsa.sync_block_set("cube", "vector", {event})',
    ]
    vector = Context(context.draft, instances=[*context.instances, ("dsa.sub_vec_id()", 2)]).inner(step)
    shape = (half, columns)
    product = vector.declare("tensor", shape, "float32")
    take = [
        f'dsa.sync_block_wait("cube", "vector", {event})',
        f"{product} = tl.load({addresses.rows(f'{place} + dsa.sub_vec_id() * {size // 2}', shape)})",
        f"{product} = {product} + {tensor(vector, shape, 'float32', 0)}",
        *emit(vector, vector.variables[0]),
    ]
    cube = scope("core_mode", "cube", repeated(step, "n", multiply))
    return cube + scope("core_mode", "vector", repeated(step, "n", take))
