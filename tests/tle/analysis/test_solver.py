"""Z3's reading of terms against plain enumeration."""

import itertools
import random

import pytest

from tle_codegen.analysis import terms
from tle_codegen.analysis.solver import find
from tle_codegen.analysis.terms import Const, Lane, apply

COUNTS = {Lane(0): Const(6), Lane(1): Const(5)}
POINTS = [dict(zip(COUNTS, point)) for point in itertools.product(range(6), range(5))]


def random_condition(rng, depth):
    if depth and rng.random() < 0.3:
        sides = [random_condition(rng, depth - 1) for _ in range(2)]
        return apply(rng.choice(["and", "or", "xor"]), sides[0], apply("not", sides[1]), bits=1)
    return apply(rng.choice(sorted(terms.COMPARISONS)), random_number(rng, depth), random_number(rng, depth))


def random_number(rng, depth):
    """Arithmetic of 8 bits, which wraps all the time."""
    if depth == 0:
        return rng.choice([*COUNTS, *COUNTS, Const(rng.choice([-128, -37, -8, -1, 2, 3, 12, 100]))])
    left, right = (random_number(rng, rng.randrange(depth)) for _ in range(2))
    op = rng.choice(
        ["add", "sub", "mul", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shift", "udiv", "select"]
    )
    if op == "select":
        return terms.select(random_condition(rng, depth - 1), left, right, 8)
    if op == "shift":
        return apply(
            rng.choice(["mul", "floordiv"]),
            left,
            apply("pow2", apply("and", right, rng.choice([7, 7, 15]), bits=8), 8),
            bits=8,
        )
    if op == "udiv":
        return apply("trunc", apply("div", apply("unsigned", left, 8), apply("unsigned", right, 8)), bits=8)
    return apply(op, left, right, bits=8)


@pytest.mark.parametrize("seed", range(4))
def test_the_solver_never_misses_a_value(seed):
    rng, decided = random.Random(seed), 0
    for _ in range(25):
        number = random_number(rng, 4)
        values = [terms.evaluate(number, point) for point in POINTS]
        wanted = rng.choice([value for value in values if value is not None] or [0]) + rng.choice([0, 0, 1])
        point, doubt = find(apply("eq", number, wanted), COUNTS, timeout=10)
        if point is not None:
            assert values[POINTS.index(point)] == wanted
        elif not doubt:
            assert wanted not in values, str(number)
        decided += not doubt
    assert decided >= 18
