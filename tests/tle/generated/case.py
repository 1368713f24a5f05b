"""A generated kernel, and the arguments that its parameters' names stand for."""

import ast
import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np

INPUT_SIZE = 16384
LARGE_INPUT_SIZE = 1 << 21
INDEX_SIZE = 256
#: Entries of ``index`` are below this, or -1.
INDEX_LIMIT = 15
#: ``n`` is below this, and at least 2.
TRIP_LIMIT = 6
SENTINEL = 77
#: The arguments that a kernel may write.
OUTPUTS = ("out_", "alias_")


@dataclass(frozen=True)
class Case:
    seed: int
    #: Helpers, then a function ``kernel``.
    source: str
    grid: tuple[int, ...]
    output_size: int
    warps: int | None = None
    is_paraphrased: bool = False

    def arguments(self, tensor):
        """Each argument by name: a number, or what ``tensor`` makes of a dtype's name and an array of whole numbers.

        ``alias_float32_3`` is ``out_float32[3:]``.
        """

        @cache
        def argument(name):
            if name.startswith("alias_"):
                _, dtype, shift = name.split("_")
                whole = argument(f"out_{dtype}")
                return whole[int(shift) :] if int(shift) else whole
            value = self._argument(name)
            return tensor(*value) if isinstance(value, tuple) else value

        kernel = ast.parse(self.source).body[-1]
        return {parameter.arg: argument(parameter.arg) for parameter in kernel.args.args}

    def _argument(self, name):
        random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        role, _, dtype = name.partition("_")
        match role:
            case "n":
                return int(random.integers(2, TRIP_LIMIT))
            case "m":
                return int(random.integers(2, 24))
            case "index":
                return "int32", random.integers(-1, INDEX_LIMIT, INDEX_SIZE)
            case "flags":
                return "bool", random.integers(0, 2, INPUT_SIZE)
            case "in" | "large":
                size = INPUT_SIZE if role == "in" else LARGE_INPUT_SIZE
                return dtype, random.integers(0 if dtype.startswith("u") else -3, 4, size)
            case "out":
                return dtype, np.full(self.output_size, SENTINEL)
        raise ValueError(f"no argument is called {name}")
