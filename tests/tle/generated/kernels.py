"""Whole kernels."""

import math
from random import Random

from . import chains, control, local_pointers, overlaps, oversized, products, scheduled, scopes, statements
from .case import Case
from .context import Context, Draft
from .model import expected_outputs
from .tiles import Invalid

_FINALES = {scopes.pipeline_of_roles: 3, scopes.cube_and_vector: 2, products.pipelined: 3, products.specialized: 1}
#: The dtypes that targets with these prefixes must refuse.
_REFUSED = {("sim", "Ascend"): ("float8e4nv", "float8e5"), ("cuda:80", "cuda:86"): ("float8e4nv",)}


def generate(seed, target="check"):
    """The kernel of that seed. One in which a value outgrows its dtype is thrown away, and another drawn."""
    random = Random(seed)
    while True:
        case = draw_case(seed, random, target)
        try:
            expected_outputs(case)
        except Invalid:
            continue
        return case


def _first_values(context):
    rules = context.random.choices([statements.new_buffer, statements.new_tensor], [2, 1], k=2)
    return [line for rule in rules for line in rule(context)]


def _mixture(context):
    lines, has_finale = _first_values(context), context.chance(0.25)
    for _ in range(context.random.randint(0, 1) if has_finale else context.random.randint(1, 4)):
        lines += context.choose(control.TOP_LEVEL)
    return lines + context.choose(_FINALES) if has_finale else lines


def _overlap(context):
    lines = _first_values(context) + overlaps.accesses(context)
    return lines + context.choose({overlaps.accesses: 30, **statements.RULES})


def _dots(context):
    return context.choose({chains.in_a_loop: 2, chains.in_roles: 1})


#: A seed's last digit chooses its theme, so that any ten seeds in a row have them all.
_THEMES = [_mixture, _mixture, _overlap, _mixture, _overlap, _dots, _dots, _dots, _dots, _mixture]
#: For Ascend, these of every fifty seeds have tiles that must be cut.
_OVERSIZED_SEEDS = (40, 41, 43, 49)
#: For Hopper, so many of every fifty have loops for which roles are derived.
_SCHEDULED_SEEDS = 21
#: This one of every twenty seeds has pointers into buffers.
_POINTER_SEED = 13


def draw_case(seed, random, target):
    grid, theme = random.choice([(1,), (2,), (2,), (3,), (2, 2)]), _THEMES[seed % len(_THEMES)]
    if seed % 50 in _OVERSIZED_SEEDS and target.startswith(("sim", "Ascend")):
        grid, theme = grid[:1], oversized.tiles
    if seed % 50 < _SCHEDULED_SEEDS and target in ("cuda", "cuda:90"):
        theme = scheduled.plain_loops
    if seed % 20 == _POINTER_SEED:
        theme = local_pointers.accesses
    refused = {dtype for prefixes, dtypes in _REFUSED.items() if target.startswith(prefixes) for dtype in dtypes}
    # Most chains for Ascend stay short enough to need no strips.
    max_rows = 64 if target.startswith(("sim", "Ascend")) and seed % 50 < 40 else 128
    context = Context(Draft(random, refused, max_rows), instances=[("pid", math.prod(grid))])
    lines = ["pid = tl.program_id(0)" + " * tl.num_programs(1) + tl.program_id(1)" * (len(grid) - 1)]
    lines += theme(context)
    lines += control.emit_all(context, context.variables)
    functions = [*context.draft.helpers, control.function("kernel", control.free_names(lines), lines)]
    warps = 8 if theme is _dots and context.chance(0.2) else None
    return Case(seed, "\n\n\n".join(functions) + "\n", grid, context.draft.output_size + 8, warps)
