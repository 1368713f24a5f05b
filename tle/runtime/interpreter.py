"""``TRITON_INTERPRET=1``, which gives every kernel to Triton's interpreter, must not pass for a target of ours."""

from __future__ import annotations

from typing import Any

from tle.runtime.launch import is_observed
from tle.runtime.targets import chosen_target
from tle_codegen.compat.jit import InterpretedFunction, interpreter_error
from tle_codegen.errors import warn
from tle_codegen.location import Location

_stock_run = InterpretedFunction.run


def run(kernel: InterpretedFunction, /, *args: Any, **kwargs: Any) -> Any:
    target, code = chosen_target(), kernel.fn.__code__
    if target == "cpu":  # The results are the same, so the launch goes ahead.
        message = "TRITON_INTERPRET=1 runs this kernel in Triton's interpreter, and not on the chosen target 'cpu'"
        warn(message, Location(code.co_filename, code.co_firstlineno))
    elif target or is_observed():
        raise interpreter_error(kernel, f"run on the target {target!r}" if target else "be examined by TLE")
    return _stock_run(kernel, *args, **kwargs)
