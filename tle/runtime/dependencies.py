"""Whether a kernel's source refers to anything of TLE's."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import triton.language as tl

from tle_codegen.compat.jit import JITCallable
from tle_codegen.compat.language import aggregate_members, unwrap
from tle_codegen.frontend.comments import comment_hints

#: Keywords that only our ``tl.load`` and ``tl.cast`` take.
_OUR_KEYWORDS = {"care_padding", "flagtree_hints", "overflow_mode"}
_OUR_METHODS = {"extract_tile", "insert_tile"}


def _resolve(node: ast.AST, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, scope)
        owner = owner.value if isinstance(owner, tl.constexpr) else owner
        return None if owner is None else getattr(owner, node.attr, None)
    return None


def references(function: JITCallable, seen: set[int] | None = None) -> Iterator[Any]:
    """The function, and each global value that it or one of its helpers names."""
    seen = set() if seen is None else seen
    if id(function) in seen or (function.__module__ or "").startswith("triton."):
        return
    seen.add(id(function))
    yield function
    local_names = {*function.fn.__code__.co_varnames, *function.fn.__code__.co_cellvars}
    scope = {name: value for name, value in function.get_capture_scope().items() if name not in local_names}
    named = [_resolve(node, scope) for node in ast.walk(function.parse())]
    defaults = [parameter.default for parameter in function.signature.parameters.values()]
    for value in named + defaults:
        for part in _parts(value):
            if isinstance(part, JITCallable):
                yield from references(part, seen)
            elif part is not None:
                yield part


def _parts(value: Any) -> list[Any]:
    if (members := aggregate_members(value)) is not None:
        return members
    inner = unwrap(value) if isinstance(value, tl.constexpr) else value
    return [value, *inner] if isinstance(inner, tuple) else [value, inner] if inner is not value else [value]


def _is_ours(value: Any) -> bool:
    if isinstance(value, ModuleType) and value.__name__.startswith("triton.experimental.tle"):
        return not getattr(value, "__file__", None)
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if isinstance(module, str) and module.partition(".")[0] == "tle":
        return True
    if not isinstance(value, JITCallable):
        return False
    keywords = {node.arg for node in ast.walk(value.parse()) if isinstance(node, ast.keyword)}
    attributes = {node.attr for node in ast.walk(value.parse()) if isinstance(node, ast.Attribute)}
    has_our_names = keywords & _OUR_KEYWORDS or attributes & _OUR_METHODS
    return bool(getattr(value, "opts_into_tle", False) or comment_hints(value.src) or has_our_names)


def uses_tle(function: JITCallable) -> bool:
    """Whether the function or a helper names anything of TLE's, or has a hint comment."""
    if "_uses_tle" not in function.__dict__:
        function._uses_tle = any(map(_is_ours, references(function)))
    return bool(function._uses_tle)


def adopts_after_refusal(function: JITCallable) -> bool:
    """Makes a kernel ours that stock Triton has refused, if it names our ``tl.math.tanh``.

    Libraries probe Triton for that name, so it alone does not take a kernel from Triton's compiler.
    """
    function._uses_tle = any(value is tl.math.tanh for value in references(function))
    return bool(function._uses_tle)
