"""What of ``triton.language`` each target refuses. The suite's marks and the table in the docs both come from here."""

from typing import NamedTuple

import pytest
import triton.language as tl

TARGETS = {"cpu": "CPU", "check": "Checker", "cuda": "NVIDIA", "hip": "AMD", "Ascend": "Ascend"}


class Limit(NamedTuple):
    #: The names in ``triton.language`` that it concerns.
    names: tuple[str, ...]
    #: The targets that refuse it: prefixes of their names, as in ``TARGETS`` or longer.
    targets: tuple[str, ...]
    #: What the error says.
    match: str
    reason: str


LIMITS = {
    "float64": Limit(("float64",), ("Ascend",), "f64|float64", "The chip has no double precision."),
    "float8e4nv": Limit(("float8e4nv",), ("Ascend", "cuda:80"), "f8|fp8", "The chip has no such type."),
    "float8e5": Limit(("float8e5",), ("Ascend",), "f8|fp8", "The chip has no such type."),
    "float8e4b8": Limit(("float8e4b8",), ("Ascend", "cuda"), "f8|fp8", "The chip has no such type."),
    "float8e5b16": Limit(("float8e5b16",), ("Ascend", "cuda"), "f8|fp8", "The chip has no such type."),
    "inline assembly": Limit(
        ("inline_asm_elementwise",),
        ("cpu", "check", "hip", "Ascend"),
        "inline",
        "PTX runs on NVIDIA GPUs alone, except a single `add`, `sub` or `mul` of two floats or pairs of them.",
    ),
}


def limit(name):
    """Marks a test that the targets with that limit must refuse."""
    targets, match = LIMITS[name].targets, LIMITS[name].match
    return pytest.mark.refused(*targets, *(["sim"] if "Ascend" in targets else []), match=match)


def needs(name):
    """Leaves a test out of a run with a Triton that is too old to have ``tl.<name>``."""
    return lambda test: test if hasattr(tl, name) else None


#: The prefixes of the targets of each generation of Ascend, for the mark ``falls_back``.
ON_910B, ON_950 = ("sim", "Ascend910B", "Ascend910_93"), ("Ascend950", "Ascend910_95")
