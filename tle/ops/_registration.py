"""Making an operator known to PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def register(name: str, run: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    """Defines ``torch.ops.tle.<name>``. With ``torch.library.custom_op``, the first call would import Dynamo."""
    qualified = f"tle::{name}"
    torch.library.define(qualified, torch.library.infer_schema(run, mutates_args=()))
    torch.library.impl(qualified, "default", run)
    torch.library.register_fake(qualified, shapes)
