"""Whole kernels."""

import math
from random import Random

from hypothesis import reject, strategies

from . import control, products, scopes, statements
from .case import Case
from .context import Context, Draft
from .model import expected_outputs
from .tiles import Invalid

_FINALES = {scopes.pipeline_of_roles: 3, scopes.cube_and_vector: 2, products.pipelined: 3, products.specialized: 1}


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


@strategies.composite
def cases(draw):
    """For Hypothesis, which makes every choice and so can shrink them."""
    case = _draw(draw(strategies.integers(0, 1000)), draw(strategies.randoms(use_true_random=False)))
    try:
        expected_outputs(case)
    except Invalid:
        reject()
    return case


def _draw(seed, random):
    grid = random.choice([(1,), (2,), (2,), (3,), (2, 2)])
    context = Context(Draft(random), instances=[("pid", math.prod(grid))])
    lines = ["pid = tl.program_id(0)" + " * tl.num_programs(1) + tl.program_id(1)" * (len(grid) - 1)]
    for rule in random.choices([statements.new_buffer, statements.new_tensor], [2, 1], k=2):
        lines += rule(context)
    has_finale = context.chance(0.25)
    for _ in range(random.randint(0, 1) if has_finale else random.randint(1, 4)):
        lines += context.choose(control.TOP_LEVEL)
    if has_finale:
        lines += context.choose(_FINALES)
    lines += control.emit_all(context, context.variables)
    functions = [*context.draft.helpers, control.function("kernel", control.free_names(lines), lines)]
    return Case(seed, "\n\n\n".join(functions) + "\n", grid, context.draft.output_size + 8)
