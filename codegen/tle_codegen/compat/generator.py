"""Triton's code generator, made to drive a builder other than its own."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.compiler import code_generator
from triton.runtime.jit import JITFunction

from tle_codegen.compat.jit import Specialization
from tle_codegen.compat.language import aggregate_members, is_kernel_value

_Stock = code_generator.CodeGenerator


def _with_globals(function: Any, **names: Any) -> Any:
    """A copy of a function that sees other globals. Triton's own module stays untouched."""
    scope = {**function.__globals__, **names}
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _identities(part: Any) -> str:
    """What a mangled name leaves out of a call: the fields of tuples, and which object stands behind a ``repr``."""
    if isinstance(part, tl.constexpr):
        return _identities(part.value)
    if isinstance(part, list | tuple | tl.tuple):
        fields = part.type.fields if isinstance(part, tl.tuple) else getattr(part, "_fields", None)
        return f"({fields or ''}{','.join(map(_identities, part))})"
    if aggregate_members(part) is not None and not isinstance(part, type):
        return _identities([type(part), *vars(part).values()])
    is_exact = type(part) in (int, bool, float, str, type(None)) or isinstance(part, tl.dtype) or is_kernel_value(part)
    return "" if is_exact else str(id(part))


def _type_changed(after: Any, before: Any) -> bool:
    """Triton itself compares the types of tensors alone."""
    if isinstance(after, tl.tuple) and isinstance(before, tl.tuple):
        return len(after) != len(before) or any(map(_type_changed, after, before))
    is_typed = is_kernel_value(after) and is_kernel_value(before) and not isinstance(after, tl.constexpr)
    return is_typed and after.type != before.type


class StockGenerator(_Stock):  # type: ignore[valid-type, misc]
    """Triton's generator. Its builder comes from ``context.new_builder()``, and callees use the same subclass."""

    __init__ = _with_globals(_Stock.__init__, ir=types.SimpleNamespace(builder=lambda context: context.new_builder()))

    def call_stock_helper(self, function: JITFunction, args: Any, kwargs: Any, *others: Any, **named: Any) -> Any:
        """Triton reuses a helper's code by its name, which all closures of one ``def`` share."""
        name = f"{function.__name__}{list(kwargs)}{_identities([function, args, list(kwargs.values())])}"
        call = _with_globals(_Stock.call_JitFunction, CodeGenerator=type(self), get_full_name=lambda _: name)
        return call(self, function, args, kwargs, *others, **named)

    def _maybe_set_loc_to_name(self, value: object, name: str) -> None:
        """Subclasses name values in ``set_value``."""

    def _verify_loop_carried_variable(self, name: str, after: Any, before: Any) -> None:
        super()._verify_loop_carried_variable(name, after, before)
        if _type_changed(after, before):
            raise TypeError(f"`{name}` enters the loop as {before.type}, and is then assigned {after.type}")

    def visit_then_else_blocks(self, node: ast.If, before: Mapping[str, Any], *blocks: Any) -> Any:
        """Triton would pass over a change in the constants of a value, such as which reader of a pipe it is."""
        then, otherwise, *rest = super().visit_then_else_blocks(node, before, *blocks)
        for name, after in (*then.items(), *otherwise.items()):
            if name in before and _type_changed(after, before[name]):
                raise TypeError(f"`{name}` is {before[name].type}, so a run-time `if` cannot assign it {after.type}")
        return then, otherwise, *rest

    def visit_Return(self, node: ast.Return) -> None:
        if self.scf_stack:
            raise TypeError("`return` cannot stand inside a loop")
        super().visit_Return(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        """For ``is``, Triton 3.6 rebuilds a tuple, and fails if it holds a ``None``."""
        if len(node.ops) > 1 or not isinstance(node.ops[0], ast.Is | ast.IsNot):
            return super().visit_Compare(node)
        sides = self.visit(node.left), self.visit(node.comparators[0])
        left, right = (side.value if isinstance(side, tl.constexpr) else side for side in sides)
        return tl.constexpr((left is right) == isinstance(node.ops[0], ast.Is))

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        if isinstance(node, ast.Assign) and len(node.targets) > 1:
            raise TypeError("Triton has no chained assignment; give each name a statement of its own")
        super().visit_Assign(node)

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
