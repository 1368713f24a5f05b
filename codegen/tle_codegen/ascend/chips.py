"""The Ascend chips, with their features, cores, on-chip memories and rates."""

from __future__ import annotations

import difflib
from dataclasses import dataclass

from tle_codegen.ir.ops import VECTOR_UNITS
from tle_codegen.machine import Feature, Machine

KIB = 1024
#: The most blocks that one launch may have.
MAX_BLOCKS = 65535
#: The bytes that a transfer or a vector instruction moves at a time.
BLOCK_BYTES = 32
#: The cube works on blocks of this many rows.
FRACTAL_ROWS = 16
#: What the 910_95 and 950 chips have, and the earlier ones lack.
_950 = frozenset({Feature.VECTOR_REGISTERS, Feature.STRIDED_COPY, Feature.CROSS_CORE_ACCESS, Feature.A5_COMPILER})
_910B: frozenset[Feature] = frozenset()
#: A cube core multiplies one block of 16 x 16 x 16 halves in a cycle.
_DOT_FLOPS_PER_CYCLE = 2 * 16**3
#: From the tables in ``tilesim/core/config/arc_config`` of Huawei's msopmodeling 1.0.9, for copies that miss L2.
#: ``global`` sums their rate into UB over all vector cores copying at once. ``dot`` is derived from the clock.
_RATES = {
    "Ascend910B1": {
        **{"clock": 1.85e9, "global": 1.6e12, "global to L1": 135e9, "global to UB": 101e9, "UB to global": 188e9},
        **{"L1 to L0A": 441e9, "L1 to L0B": 220.5e9, "L0C to global": 70e9},
    },
    "Ascend910B4": {
        **{"clock": 1.65e9, "global": 1.06e12, "global to L1": 82e9, "global to UB": 64e9, "UB to global": 131e9},
        **{"L1 to L0A": 286e9, "L1 to L0B": 143e9, "L0C to global": 47e9},
    },
}


@dataclass(frozen=True, kw_only=True)
class Chip(Machine):
    """Its memories are those of one core: ``UB`` of a vector core, and the others of a cube core."""

    cube_cores: int

    @property
    def vector_cores(self) -> int:
        return self.cube_cores * VECTOR_UNITS


def _describe(name: str, cores: int, features: frozenset[Feature]) -> Chip:
    ub, l0c = (248, 256) if features is _950 else (192, 128)
    memories = {"UB": ub * KIB, "L1": 512 * KIB, "L0A": 64 * KIB, "L0B": 64 * KIB, "L0C": l0c * KIB}
    rates = _RATES.get(name, {})
    peak = {"dot": cores * _DOT_FLOPS_PER_CYCLE * rates["clock"]} if rates else {}
    return Chip(name=name, cube_cores=cores, features=features, memories=memories, rates=rates | peak)


def _family(prefix: str, features: frozenset[Feature], models_by_cores: dict[int, str]) -> dict[str, Chip]:
    return {
        prefix + model: _describe(prefix + model, cores, features)
        for cores, models in models_by_cores.items()
        for model in models.split()
    }


CHIPS = {
    **_family("Ascend910B", _910B, {24: "1 2 2C", 20: "3 4 4-1"}),
    **_family("Ascend910_93", _910B, {20: "62 72", 24: "81 82 91 92"}),
    **_family("Ascend910_95", _950, {4: "0z", 28: "79 7b 7d", 32: "81 89 8a 8b", 36: "99"}),
    **_family("Ascend950PR_95", _950, {4: "0z", 28: "79 7a 7b 7c 7d", 32: "89 8a 8b 8c 8d", 36: "99 9a 9b"}),
    **_family(
        "Ascend950DT_95",
        _950,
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
