"""Loops, branches and helpers."""

import ast

from . import addresses, statements
from .addresses import listed
from .expressions import tensor
from .statements import emit, indented

_ARGUMENTS = ("in_", "large_", "out_", "alias_", "index", "flags")


def function(name, parameters, lines):
    return "\n".join(["@tle.jit", f"def {name}({', '.join(parameters)}):", *indented(lines)])


def free_names(lines, known=("n", "m")):
    names = {node.id for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Name)}
    return sorted(name for name in names if name in known or name.startswith(_ARGUMENTS))


def emit_all(context, variables):
    return [line for variable in variables if variable.kind != "pointers" for line in emit(context, variable)]


def block(context, first=()):
    """A few statements in a nested context. The last value that they define is stored, and some others."""
    outer = len(context.variables)
    lines = list(first)
    for _ in range(context.random.randint(1, 3)):
        lines += context.choose(_NESTED if context.depth < 2 else statements.RULES)
    defined = context.variables[outer:]
    return lines + emit_all(context, [variable for variable in defined[:-1] if context.chance(0.5)] + defined[-1:])


def bounds(context):
    """The arguments of a ``range`` whose indices are below ``TRIP_LIMIT``. Some give no trips."""
    trips = f"{addresses.integer(context)} % 4"
    return context.random.choice(["n", "3", "0, 4", trips, "pid, n", "1, n, 2", "n, 0, -2", "1"])


def loop(context):
    index, limits = context.draft.name("i"), bounds(context)
    forms = [f"range({limits})", f"tl.range({limits}, num_stages=2)", "tl.static_range(2)"]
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
    head = f"for {index} in dsa.pipeline({bounds(context)}, num_stages={context.random.randint(1, 4)}):"
    return [*before, head, *indented(block(inner, first))]


def parallel(context):
    index = context.draft.name("i")
    return [f"for {index} in dsa.parallel({bounds(context)}):", *indented(block(context.inner(index, isolated=True)))]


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
    parameters = free_names(lines, [*context.integers, *(variable.name for variable in context.variables)])
    context.draft.helpers.append(function(name, parameters, lines))
    results = [context.declare("tensor", shape, dtype)]
    if also:
        results.append(context.declare("buffer", buffer.shape, buffer.dtype))
    return [f"{', '.join(results)} = {name}({', '.join(parameters)})"]


_CONTROL_FLOW = {loop: 5, pipeline: 3, parallel: 1.5, while_loop: 2, branch: 5, helper: 3}
_NESTED = {**statements.RULES, **{rule: weight / 2 for rule, weight in _CONTROL_FLOW.items()}}
TOP_LEVEL = {**statements.RULES, **{rule: weight * 2 for rule, weight in _CONTROL_FLOW.items()}, early_return: 3}
