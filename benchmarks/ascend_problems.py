"""A kernel's launch with its inputs: at a real size to be estimated, or at a small one to be checked."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch

import tle


class Problem(NamedTuple):
    run: Callable[[], torch.Tensor]
    expected: Callable[[], torch.Tensor]
    flops: float = 0


def floats(is_real: bool, *shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    """An estimate does not read them, so at a real size they take no memory."""
    return torch.empty(shape, dtype=dtype) if is_real else torch.randn(shape).to(dtype)


def check(name: str, problem: Problem, chip: str) -> None:
    with tle.target(f"sim:{chip}"):
        result = problem.run().float()
    expected = problem.expected()
    error = (result - expected).norm() / expected.norm()
    assert error < 1e-2, f"{name} is wrong in the simulator, with a relative error of {error:.1e}"
