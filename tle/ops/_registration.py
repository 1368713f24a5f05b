"""Making an operator known to PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

#: What runs for each operator. The tests wrap these to compile an operator for other targets too.
IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}


def define(name: str, run: Callable[..., Any], shapes: Callable[..., Any], mutates: tuple[str, ...] = ()) -> None:
    """Defines ``torch.ops.tle.<name>``. With ``torch.library.custom_op``, the first call would import Dynamo."""
    qualified, IMPLEMENTATIONS[name] = f"tle::{name}", run
    torch.library.define(qualified, torch.library.infer_schema(run, mutates_args=mutates))
    torch.library.impl(qualified, "default", lambda *arguments: IMPLEMENTATIONS[name](*arguments))
    torch.library.register_fake(qualified, shapes)


def with_gradients(name: str, keep: Callable[..., None], backward: Callable[..., Any]) -> None:
    """``backward`` gets the gradients of unused results as ``None``: autograd's own zeros would be no DTensors."""

    def set_up(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.set_materialize_grads(False)
        keep(ctx, inputs, output)

    torch.library.register_autograd(f"tle::{name}", backward, setup_context=set_up)


def or_zeros(gradient: torch.Tensor | None, result: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(result) if gradient is None else gradient


def _refuse_backward(gradients: list[torch.Tensor], name: str) -> torch.Tensor:
    raise NotImplementedError(
        f"tle.ops.{name} has no backward pass; detach its inputs, or call it under torch.no_grad()"
    )


# torch.compile traces the backward pass while it compiles the forward one. As an operator, the refusal waits to be run.
define("_refuse_backward", _refuse_backward, lambda gradients, name: gradients[0].new_empty(()))


def register(name: str, run: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    """Defines an operator whose backward pass raises."""

    def keep_shapes(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.shapes = [getattr(value, "shape", None) for value in inputs]

    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        refusal = torch.ops.tle._refuse_backward(list(gradients), name)
        return tuple(
            refusal.expand(shape) if needed else None for shape, needed in zip(ctx.shapes, ctx.needs_input_grad)
        )

    define(name, run, shapes)
    torch.library.register_autograd(f"tle::{name}", backward, setup_context=keep_shapes)
