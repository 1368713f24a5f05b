"""Triton's code generator, made to drive a builder other than its own."""

from __future__ import annotations

import types
from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.compiler import code_generator
from triton.runtime.jit import JITFunction

from tle_codegen.compat.jit import Specialization
from tle_codegen.compat.language import is_kernel_value

_Stock = code_generator.CodeGenerator


def _with_globals(function: Any, **names: Any) -> Any:
    """A copy of a function that sees other globals. Triton's own module stays untouched."""
    scope = {**function.__globals__, **names}
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class StockGenerator(_Stock):  # type: ignore[valid-type, misc]
    """Triton's generator. Its builder comes from ``context.new_builder()``, and callees use the same subclass."""

    __init__ = _with_globals(_Stock.__init__, ir=types.SimpleNamespace(builder=lambda context: context.new_builder()))

    def __init_subclass__(cls) -> None:
        cls.call_stock_helper = _with_globals(_Stock.call_JitFunction, CodeGenerator=cls)

    def _maybe_set_loc_to_name(self, value: object, name: str) -> None:
        """Subclasses name values in ``set_value``."""

    def _verify_loop_carried_variable(self, name: str, after: Any, before: Any) -> None:
        super()._verify_loop_carried_variable(name, after, before)
        if is_kernel_value(after) and not isinstance(after, tl.constexpr | tl.tuple) and after.type != before.type:
            raise TypeError(f"`{name}` enters the loop as {before.type}, and is then assigned {after.type}")

    @classmethod
    def generate(
        cls,
        kernel: JITFunction,
        specialization: Specialization,
        context: object,
        options: object,
        modules: Mapping[str, types.ModuleType],
        parse_type: Callable[[Any], Any],
    ) -> Any:
        """Visits a kernel and its helpers, and returns the builder's module."""
        run = _with_globals(code_generator.ast_to_ttir, CodeGenerator=cls, str_to_ty=lambda name, _: parse_type(name))
        return run(kernel, specialization, context, options, {"min_dot_size": lambda *_: (1, 1, 1)}, modules)
