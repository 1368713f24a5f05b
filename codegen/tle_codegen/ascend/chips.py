"""The Ascend chips, with their features, cores, on-chip memories and rates."""

from __future__ import annotations

import difflib
from dataclasses import dataclass

from tle_codegen.errors import SetupError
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
#: In Hz. Those of B1 and B4 are from Huawei's msopmodeling 1.0.9, and that of B3 from its mskpp. The others are
#: taken to be those of the 910B chip that is most like them.
_CLOCKS = {1.85e9: "B1 _9391 _9392", 1.8e9: "B2 B2C B3 _9372 _9381 _9382", 1.65e9: "B4 B4-1 _9362"}
#: Bytes a second that one core loads when it is alone, from ``tilesim/core/config/arc_config`` of msopmodeling.
#: ``global`` sums the rate into UB over all vector cores copying at once.
_B1_LOADS = {"global": 1.6e12, "global to L1": 135e9, "L2 to L1": 221e9, "global to UB": 101e9, "L2 to UB": 137e9}
_B4_LOADS = {"global": 1.06e12, "global to L1": 82e9, "L2 to L1": 135e9, "global to UB": 64e9, "L2 to UB": 87e9}
#: The slopes of the curves in ``csrc/prof_data/resource910b.cpp`` of mskpp, which were measured on a 910B1.
_BYTES_PER_CYCLE = {"L1 to L0A": 256, "L1 to L0B": 128, "L0C to global": 134, "UB to global": 79}
#: How many times faster L2 is than global memory, by ``mskpp/prof_data/mov_prof.py``.
_L2_SPEEDUP = 4.5


@dataclass(frozen=True, kw_only=True)
class Chip(Machine):
    """Its memories are those of one core: ``UB`` of a vector core, and the others of a cube core."""

    cube_cores: int

    @property
    def vector_cores(self) -> int:
        return self.cube_cores * VECTOR_UNITS

    @property
    def l2_bytes(self) -> int:
        """Of a 910B, by the ``l2_size`` in CANN's ``platform_config``."""
        return (96 if self.name == "Ascend910B4" else 192) * KIB * KIB


def _rates(name: str, cores: int) -> dict[str, float]:
    model = name.removeprefix("Ascend910")
    clock = next((clock for clock, models in _CLOCKS.items() if model in models.split()), None)
    if clock is None:
        return {}
    loads = _B4_LOADS if model.startswith("B4") else _B1_LOADS
    peaks = {"clock": clock, "dot": cores * _DOT_FLOPS_PER_CYCLE * clock, "L2": _L2_SPEEDUP * loads["global"]}
    return peaks | loads | {path: count * clock for path, count in _BYTES_PER_CYCLE.items()}


def _describe(name: str, cores: int, features: frozenset[Feature]) -> Chip:
    ub, l0c = (248, 256) if features is _950 else (192, 128)
    memories = {"UB": ub * KIB, "L1": 512 * KIB, "L0A": 64 * KIB, "L0B": 64 * KIB, "L0C": l0c * KIB}
    return Chip(name=name, cube_cores=cores, features=features, memories=memories, rates=_rates(name, cores))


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
#: Chips that CANN knows and Huawei's compiler does not, each with one that has the same cores and memories.
_TWINS = {
    "Ascend910_9363": "Ascend910_9362",
    **{f"{name}x": name for name in ("Ascend950DT_9581", "Ascend950DT_9582", "Ascend950PR_957b")},
}


def chip_of_device(name: str) -> Chip:
    """A family's name does not count: a device that is called ``Ascend910B`` is a 910 of the first generation."""
    if chip := CHIPS.get(_TWINS.get(name, name)):
        return chip
    raise SetupError(f"this NPU is an {name}, and TLE compiles for the 910B1 to 910B4, 910_93, 910_95 and 950 chips")


def find_chip(name: str) -> Chip:
    if chip := CHIPS.get((_FAMILIES | _TWINS).get(name, name)):
        return chip
    nearest = ", ".join(difflib.get_close_matches(name, [*_FAMILIES, *CHIPS], n=3, cutoff=0))
    raise ValueError(f"unknown Ascend chip {name!r}; the nearest names are {nearest}")
