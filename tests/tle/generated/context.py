"""What the generator knows at one place in a kernel."""

import math
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

from .case import TRIP_LIMIT

_DTYPES = {"float32": 8, "int32": 5, "float16": 4, "bfloat16": 2, "int8": 1, "int16": 1, "int64": 1, "uint8": 1}
_SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16, 16, 16, 17, 24, 32, 32, 33, 48]
_MAX_ELEMENTS = 1536


@dataclass(frozen=True)
class Variable:
    """A tensor, a buffer or a tensor of pointers. All of its lanes are defined."""

    name: str
    kind: str
    shape: tuple[int, ...]
    dtype: str
    #: Whether the variable may be assigned, and a buffer written.
    writable: bool = True


class Draft:
    """What belongs to the whole kernel. It uses few sizes and dtypes, so that its values often fit together."""

    def __init__(self, random: Random, refused=frozenset(), max_rows=128):
        self.random = random
        #: The dtypes that the target lacks.
        self.refused = refused
        #: Of a chain of dots.
        self.max_rows = max_rows
        self.sizes = random.sample(_SIZES, 3)
        self.dtypes = random.choices(list(_DTYPES), list(_DTYPES.values()), k=2)
        self.helpers = []
        self.output_size = 0
        self._numbers = count()

    def name(self, prefix):
        return f"{prefix}{next(self._numbers)}"


@dataclass
class Context:
    draft: Draft
    variables: list[Variable] = field(default_factory=list)
    #: Names of small run-time integers that are not negative.
    integers: list[str] = field(default_factory=lambda: ["pid", "n", "m"])
    #: Indices that tell the runs of this place apart, each with a bound. Every run stores to a place of its own.
    instances: list[tuple[str, int]] = field(default_factory=list)
    depth: int = 0

    @property
    def random(self):
        return self.draft.random

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, weights, *arguments):
        """Calls functions, drawn by weight, until one has something to offer."""
        while True:
            (function,) = self.random.choices(list(weights), list(weights.values()))
            if result := function(self, *arguments):
                return result

    def size(self):
        return self.random.choice(self.draft.sizes)

    def shape(self, rank=None):
        if rank is None and self.variables and self.chance(0.4):
            return self.random.choice(self.variables).shape
        shape = [self.size() for _ in range(rank or self.random.choices([1, 2, 3], [8, 12, 1])[0])]
        while not fits(shape):
            shape[shape.index(max(shape))] //= 3
        return tuple(shape)

    def dtype(self):
        return self.random.choice(self.draft.dtypes)

    def find(self, kind, accept=lambda variable: True, **wanted):
        """Some variable of that kind with these attributes, if there is one."""
        found = [
            variable
            for variable in self.variables
            if variable.kind == kind and wanted.items() <= vars(variable).items() and accept(variable)
        ]
        return self.random.choice(found) if found else None

    def declare(self, kind, shape, dtype, writable=True, name=None):
        self.variables.append(Variable(name or self.draft.name(kind[0]), kind, shape, dtype, writable))
        return self.variables[-1].name

    def inner(self, index=None, isolated=False):
        """The context of a nested block. An ``isolated`` one changes nothing from outside."""
        return Context(
            self.draft,
            [replace(variable, writable=False) if isolated else variable for variable in self.variables],
            self.integers + ([index] if index else []),
            self.instances + ([(index, TRIP_LIMIT)] if index else []),
            self.depth + 1,
        )

    def reserve(self, size, shared=False, aligned=False):
        """An offset into the outputs with room for ``size`` elements: for each run of this place, or one for all."""
        size += self.random.choice([0, 0, 1, 3])
        if aligned:
            size += -size % 16
            self.draft.output_size += -self.draft.output_size % 16
        terms = [str(self.draft.output_size)]
        for index, limit in [] if shared else self.instances:
            terms.append(f"{index} * {size}")
            size *= limit
        self.draft.output_size += size
        return " + ".join(terms)


def fits(shape):
    return len(shape) <= 3 and math.prod(shape) <= _MAX_ELEMENTS


def is_float(dtype):
    return "float" in dtype


def is_float8(dtype):
    return dtype.startswith("float8")
