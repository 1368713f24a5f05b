"""Turns an exception that was raised while a kernel was read into an error at the kernel's line."""

from __future__ import annotations

import ast
import dis
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure

from tle_codegen.errors import CompileError, InternalError, StaticAssertError
from tle_codegen.frontend.advice import clarified
from tle_codegen.location import Location

TOO_DEEP = "if the recursion has an end, write it as a loop over `tl.static_range`"
#: How Python says that a call does not fit the function's parameters.
_WRONG_CALL = re.compile(r"[\w.<>]+\(\) (got|missing|takes) ")
_GENERATOR = "tle_codegen.frontend.generator"


def translate(
    error: BaseException, node: ast.AST, parts: Sequence[Any], scope: Mapping[str, Any], here: Location | None
) -> CompileError:
    """Finds the real complaint under Triton's wrappers, and gives it the kernel's line.

    ``parts`` are the values of the node's children, as far as they were evaluated. ``scope`` has the globals.
    """
    while isinstance(error, CompilationError) and not isinstance(error, CompileError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, CompileError):
        error.location = error.location or here
        return error
    if isinstance(error, CompileTimeAssertionFailure):
        return StaticAssertError(f"static assertion failed: {error.error_message or ''}".rstrip(": "), here)
    if isinstance(error, RecursionError):
        return CompileError(f"calls and expressions nest deeper than Python allows; {TOO_DEEP}", here)
    if _is_our_bug(error):
        failure = InternalError(f"TLE failed while reading this, which is a fault of TLE: {error!r}", here)
        failure.__cause__ = error
        return failure
    message = error.error_message if isinstance(error, CompilationError) else str(error)
    if isinstance(error, KeyError):
        message = f"there is no key {message}"
    message = message or f"Triton refuses this ({type(error).__name__})"
    translated = CompileError(clarified(message, error, node, parts, scope), here)
    translated.__cause__ = error
    return translated


def _is_our_bug(error: BaseException) -> bool:
    """Whether an exception arose in our code by accident. Our builtins refuse a kernel with a ``raise`` statement.

    The generator is left out, since it applies Python's operations to the kernel's own values.
    """
    is_ours, entry = False, error.__traceback__
    while entry:  # The innermost frame outside Python's own library decides.
        module = entry.tb_frame.f_globals.get("__name__", "")
        if (package := module.partition(".")[0]) not in sys.stdlib_module_names:
            is_raise = dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] in ("RAISE_VARARGS", "RERAISE")
            is_accident = isinstance(error, AssertionError) or not is_raise
            is_ours = package in ("tle", "tle_codegen") and module != _GENERATOR and is_accident
        entry = entry.tb_next
    return is_ours and not _WRONG_CALL.match(str(error))
