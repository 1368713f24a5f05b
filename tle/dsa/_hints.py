"""Hints that are written as code. Those in comments are read by the front end."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tle.dsa._arguments import builtin, describe
from tle.dsa._buffer import Buffer
from tle_codegen.compat.language import unwrap
from tle_codegen.frontend.statements import BlockStatement, Visitor


def _constant(name: str, value: Any) -> Any:
    value = unwrap(value)
    parts = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(part, bool | int | float | str) for part in parts):
        raise TypeError(
            f"the hint `{name}` needs a compile-time number, string or list of those, not {describe(value)}"
        )
    return value


class hint(BlockStatement):
    """``with hint(name=value):`` gives advice that never changes results, also to the helpers called inside.

    The innermost scope that has a name wins. An unknown or misplaced hint warns.
    """

    def __init__(self, **hints: Any) -> None:
        self.hints = {name: _constant(name, value) for name, value in hints.items()}

    def emit(self, generator: Visitor, body: Sequence[ast.stmt]) -> None:
        with generator.advised(self.hints):
            generator.visit_compound_statement(list(body))


@builtin
def compile_hint(ptr: Any, hint_name: str, hint_val: Any = None, _semantic: Any = None, _generator: Any = None) -> None:
    """Gives a hint to the operation that made the tensor or buffer ``ptr``."""
    if not isinstance(ptr, tl.tensor | Buffer):
        raise TypeError(f"`ptr` must be a tensor or a buffer, not {describe(ptr)}")
    if not isinstance(hint_name, str):
        raise TypeError(f"`hint_name` must be a string, not {describe(hint_name)}")
    hints = _generator.new_hints({hint_name: True if hint_val is None else _constant(hint_name, hint_val)})
    _semantic.builder.op("tle.advise", [ptr.handle], hints=hints)


@builtin
def multibuffer(src: Any, size: int, _semantic: Any = None, _generator: Any = None) -> None:
    """Asks Ascend's compiler to keep ``size`` copies (2 to 4) of the tensor or buffer ``src``."""
    if not isinstance(size, int) or not 2 <= size <= 4:
        raise ValueError(f"`size` must be 2, 3 or 4, not {describe(size)}")
    compile_hint(src, "hivm.multi_buffer", size, _semantic=_semantic, _generator=_generator)
