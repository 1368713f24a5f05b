"""The Ascend chips, with their cores and on-chip memories."""

from __future__ import annotations

import difflib
from dataclasses import dataclass

from tle_codegen.ir.ops import VECTOR_UNITS

KIB = 1024
#: The most blocks that one launch may have.
MAX_BLOCKS = 65535
#: The bytes that a transfer or a vector instruction moves at a time.
BLOCK_BYTES = 32


@dataclass(frozen=True)
class Chip:
    name: str
    cube_cores: int
    #: 910_95 and 950 chips compute in vector registers, and have a compiler pipeline of their own.
    register_based: bool

    @property
    def vector_cores(self) -> int:
        return self.cube_cores * VECTOR_UNITS

    @property
    def capacities(self) -> dict[str, int]:
        ub, l0c = (248, 256) if self.register_based else (192, 128)
        return {"UB": ub * KIB, "L1": 512 * KIB, "L0A": 64 * KIB, "L0B": 64 * KIB, "L0C": l0c * KIB}


def _family(prefix: str, register_based: bool, models_by_cores: dict[int, str]) -> dict[str, Chip]:
    return {
        prefix + model: Chip(prefix + model, cores, register_based)
        for cores, models in models_by_cores.items()
        for model in models.split()
    }


CHIPS = {
    **_family("Ascend910B", False, {24: "1 2 2C", 20: "3 4 4-1"}),
    **_family("Ascend910_93", False, {20: "62 72", 24: "81 82 91 92"}),
    **_family("Ascend910_95", True, {4: "0z", 28: "79 7b 7d", 32: "81 89 8a 8b", 36: "99"}),
    **_family("Ascend950PR_95", True, {4: "0z", 28: "79 7a 7b 7c 7d", 32: "89 8a 8b 8c 8d", 36: "99 9a 9b"}),
    **_family(
        "Ascend950DT_95",
        True,
        {8: "0x 0y", 28: "71 72 73 74 75 76 77 78", 32: "81 82 83 84 85 86 87 88", 36: "91 92 95 96 A1 A2"},
    ),
}
#: The chip that a family's name stands for.
_FAMILIES = {
    "Ascend910B": "Ascend910B4",
    "Ascend910_93": "Ascend910_9382",
    "Ascend910_95": "Ascend910_9579",
    "Ascend950": "Ascend950PR_9579",
}


def find_chip(name: str) -> Chip:
    if chip := CHIPS.get(_FAMILIES.get(name, name)):
        return chip
    nearest = ", ".join(difflib.get_close_matches(name, [*_FAMILIES, *CHIPS], n=3, cutoff=0))
    raise ValueError(f"unknown Ascend chip {name!r}; the nearest names are {nearest}")
