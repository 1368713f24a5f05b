"""Control flow, helpers, scopes and whole kernels."""

import ast
import math
from random import Random

from . import addresses, statements
from .addresses import listed
from .case import Case
from .context import Context, Draft
from .expressions import ramp, tensor
from .model import expected_outputs
from .statements import emit, fill, indented
from .tiles import Invalid

_ARGUMENTS = ("in_", "out_", "index", "flags")


def generate(seed):
    """The kernel of that seed. One in which a value outgrows its dtype is thrown away, and another drawn."""
    random = Random(seed)
    while True:
        case = _draw(seed, random)
        try:
            expected_outputs(case)
        except Invalid:
            continue
        return case


def _draw(seed, random):
    grid = random.choice([(1,), (2,), (2,), (3,), (2, 2)])
    context = Context(Draft(random), instances=[("pid", math.prod(grid))])
    lines = ["pid = tl.program_id(0)" + " * tl.num_programs(1) + tl.program_id(1)" * (len(grid) - 1)]
    for rule in random.choices([statements.new_buffer, statements.new_tensor], [2, 1], k=2):
        lines += rule(context)
    for _ in range(random.randint(1, 4)):
        lines += context.choose(_TOP_LEVEL)
    if context.chance(0.15):
        lines += context.choose({pipe_between_roles: 2, cube_and_vector: 1})
    lines += _emit_all(context, context.variables)
    functions = [*context.draft.helpers, _function("kernel", _free_names(lines), lines)]
    return Case(seed, "\n\n\n".join(functions) + "\n", grid, context.draft.output_size + 8)


def _function(name, parameters, lines):
    return "\n".join(["@triton.jit", f"def {name}({', '.join(parameters)}):", *indented(lines)])


def _free_names(lines, known=("n", "m")):
    names = {node.id for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Name)}
    return sorted(name for name in names if name in known or name.startswith(_ARGUMENTS))


def _emit_all(context, variables):
    return [line for variable in variables if variable.kind != "pointers" for line in emit(context, variable)]


def block(context, first=()):
    """A few statements in a nested context. The last value that they define is stored, and some others."""
    outer = len(context.variables)
    lines = list(first)
    for _ in range(context.random.randint(1, 3)):
        lines += context.choose(_NESTED if context.depth < 2 else statements.RULES)
    defined = context.variables[outer:]
    return lines + _emit_all(context, [variable for variable in defined[:-1] if context.chance(0.5)] + defined[-1:])


def _bounds(context):
    """The arguments of a ``range`` whose indices are below ``TRIP_LIMIT``. Some give no trips."""
    trips = f"{addresses.integer(context)} % 4"
    return context.random.choice(["n", "3", "0, 4", trips, "pid, n", "1, n, 2", "n, 0, -2", "1"])


def loop(context):
    index, bounds = context.draft.name("i"), _bounds(context)
    forms = [f"range({bounds})", f"tl.range({bounds}, num_stages=2)", "tl.static_range(2)"]
    return [f"for {index} in {context.random.choices(forms, [5, 1, 1])[0]}:", *indented(block(context.inner(index)))]


def pipeline(context):
    index, buffer = context.draft.name("i"), context.draft.name("b")
    inner, shape, dtype = context.inner(index), context.shape(), context.dtype()
    offsets, _ = addresses.layout(context, shape)
    allocation = [f"{buffer} = dsa.alloc({listed(shape)}, tl.{dtype}, dsa.UB)"]
    first = [f"dsa.copy(in_{dtype} + {index} * {shape[-1]} + {offsets}, {buffer}, {listed(shape)})"]
    before, first = (allocation, first) if context.chance(0.5) else ([], allocation + first)
    inner.declare("buffer", shape, dtype, name=buffer)
    if total := context.find("tensor", shape=shape, dtype=dtype, writable=True):
        first.append(f"{total.name} = {total.name} + dsa.to_tensor({buffer})")
    else:
        first += emit(inner, inner.variables[-1])
    head = f"for {index} in dsa.pipeline({_bounds(context)}, num_stages={context.random.randint(1, 4)}):"
    return [*before, head, *indented(block(inner, first))]


def parallel(context):
    index = context.draft.name("i")
    return [f"for {index} in dsa.parallel({_bounds(context)}):", *indented(block(context.inner(index, isolated=True)))]


def while_loop(context):
    index = context.draft.name("i")
    body = [*block(context.inner(index)), f"{index} = {index} + {context.random.choice([1, 2])}"]
    return [f"{index} = {context.random.choice(['0', 'pid'])}", f"while {index} < n:", *indented(body)]


def branch(context):
    condition = addresses.condition(context)
    if (vector := context.find("tensor", lambda variable: len(variable.shape) == 1)) and context.chance(0.3):
        condition = f"tl.max({vector.name}, 0) > 2"
    lines = [f"if {condition}:", *indented(block(context.inner()))]
    return [*lines, "else:", *indented(block(context.inner()))] if context.chance(0.5) else lines


def early_return(context):
    return [f"if {addresses.condition(context)}:", *indented([*(statements.store(context) or []), "return"])]


def helper(context):
    """Calls a new function, which gets every variable that it uses, and returns a tensor, a buffer or both."""
    inner, name = context.inner(), context.draft.name("helper")
    lines = block(inner)
    shape, dtype, buffer = context.shape(), context.dtype(), inner.find("buffer", writable=True)
    also = f", {buffer.name}" if buffer and context.chance(0.5) else ""
    if context.chance(0.4):
        lines += [f"if {addresses.condition(inner)}:", f"    return {tensor(inner, shape, dtype, 1)}{also}"]
        lines += statements.overwrite(inner) or []
    lines.append(f"return {tensor(inner, shape, dtype, 1)}{also}")
    parameters = _free_names(lines, [*context.integers, *(variable.name for variable in context.variables)])
    context.draft.helpers.append(_function(name, parameters, lines))
    results = [context.declare("tensor", shape, dtype)]
    if also:
        results.append(context.declare("buffer", buffer.shape, buffer.dtype))
    return [f"{', '.join(results)} = {name}({', '.join(parameters)})"]


def pipe_between_roles(context):
    shape, dtype, capacity = context.shape(context.random.randint(1, 2)), context.dtype(), context.random.randint(1, 3)
    pipe, steps = context.draft.name("pipe"), context.random.choice(["n", "4", "pid + 1"])
    ring = f"dsa.alloc({listed((capacity, *shape))}, tl.{dtype}, dsa.UB)"

    step = context.draft.name("i")
    writing = context.inner(step, isolated=True)
    filling = fill(writing, "slot.tile", shape, dtype)
    produce = [f"slot = {pipe}.writer().acquire({step})", *filling, f"{pipe}.writer().commit({step})"]

    reading = context.inner(isolated=True)
    start = tensor(reading, shape, dtype, 0)
    total = reading.declare("tensor", shape, dtype)
    consume = [
        f"{total} = {total} + dsa.to_tensor({pipe}.reader().wait({step}).slot.tile)",
        f"{pipe}.reader().release({step})",
    ]
    consume = [f"for {step} in range({steps}):", *indented(block(reading.inner(step), consume))]
    return [
        f"{pipe} = tle.pipe(capacity={capacity}, tile={ring})",
        'with tle.scope(role="producer"):',
        *indented([f"for {step} in range({steps}):", *indented(produce)]),
        'with tle.scope(role="consumer"):',
        *indented([f"{total} = {start}", *consume, *emit(reading, reading.variables[-1])]),
    ]


def cube_and_vector(context):
    """The cube core leaves products in global memory, and each vector core takes half of their rows."""
    half, columns, inner = (
        context.random.choice([8, 16]),
        context.random.choice([16, 32]),
        context.random.choice([16, 24]),
    )
    step, size, event = context.draft.name("i"), 2 * half * columns, context.random.randrange(8)
    place = f"out_float32 + {context.inner(step).reserve(size)}"

    def rows(base, count, width):
        return f"{base} + tl.arange(0, {count})[:, None] * {width} + tl.arange(0, {width})[None, :]"

    left, right = rows(f"in_float16 + {step} * 16", 2 * half, inner), rows("in_float16 + pid * 16", inner, columns)
    multiply = [
        f"tl.store({rows(place, 2 * half, columns)}, tl.dot(tl.load({left}), tl.load({right})))",
        f'dsa.sync_block_set("cube", "vector", {event})',
    ]
    vector = Context(context.draft, instances=[*context.instances, ("dsa.sub_vec_id()", 2)]).inner(step)
    product = vector.declare("tensor", (half, columns), "float32")
    take = [
        f'dsa.sync_block_wait("cube", "vector", {event})',
        f"{product} = tl.load({rows(f'{place} + dsa.sub_vec_id() * {size // 2}', half, columns)})",
        f"{product} = {product} + {ramp(vector, (half, columns), 'float32', 0)}",
        *emit(vector, vector.variables[0]),
    ]
    return [
        'with tle.scope(core_mode="cube"):',
        *indented([f"for {step} in range(n):", *indented(multiply)]),
        'with tle.scope(core_mode="vector"):',
        *indented([f"for {step} in range(n):", *indented(take)]),
    ]


_CONTROL_FLOW = {loop: 5, pipeline: 3, parallel: 1.5, while_loop: 2, branch: 5, helper: 3}
_NESTED = {**statements.RULES, **{rule: weight / 2 for rule, weight in _CONTROL_FLOW.items()}}
_TOP_LEVEL = {**statements.RULES, **{rule: weight * 2 for rule, weight in _CONTROL_FLOW.items()}, early_return: 3}
