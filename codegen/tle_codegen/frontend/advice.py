"""Plain messages for the common mistakes that Python and Triton report in their own terms."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.jit import JITFunction

from tle_codegen.compat.language import is_builtin, is_kernel_value, unwrap

_NO_LAYOUT = "a tensor argument is only a pointer to its first element, so pass its sizes and strides as arguments too"
_HOST_ATTRIBUTES = {"size", "stride", "dim", "ndim", "device", "data_ptr", "is_contiguous", "element_size"}
_ASKS_FOR_INTEGER = re.compile(
    r"compile-time (integer|dimension)|must be of type tl\.constexpr|as an integer|all be ints"
)


def host_value_advice(value: Any) -> str | None:
    """What to do about a value of NumPy or PyTorch that stands where a Python number should."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray | torch.Tensor) and not value.ndim):
        number = value.item()
        kind = f"{type(value).__module__}.{type(value).__name__}"
        return f"{number} is a {kind}, not a Python number; convert it with {type(number).__name__}(...) at the launch"
    return None


def clarified(message: str, error: BaseException, node: ast.AST, parts: Sequence[Any], scope: Mapping[str, Any]) -> str:
    """``parts`` are the values of the node's children, as far as they were evaluated. ``scope`` has the globals."""
    values = [unwrap(part) for part in parts]
    better = None
    if isinstance(node, ast.Name):
        better = _unusable_name(node.id, scope)
    elif isinstance(node, ast.Attribute) and values and _is_pointer(values[0]) and node.attr in _HOST_ATTRIBUTES:
        better = f"`{_text(node.value)}` has no `{node.attr}` in a kernel: {_NO_LAYOUT}"
    elif isinstance(node, ast.Subscript) and len(values) == 2:
        better = _bad_subscript(node, error, *values)
    elif isinstance(node, ast.Call) and values:
        better = _bad_call(node, values[0], values[1:])
    if better:
        return better
    advice = next(filter(None, (_advice_on(value, message) for value in _leaves(values))), None)
    return f"{message}: {advice}" if advice else message


def _advice_on(value: Any, message: str) -> str | None:
    if isinstance(value, torch.dtype) and "has no attribute" in message:
        return f"{value} is PyTorch's, and a kernel needs a dtype of Triton's, such as tl.float32"
    if not _ASKS_FOR_INTEGER.search(message) or isinstance(value, np.generic):
        return host_value_advice(value)
    if isinstance(value, float):
        return f"{value} is a float, as every result of `/` is; divide with `//`, or convert it with int(...)"
    if isinstance(value, tl.tensor) and value.type.is_int():
        return "a value here is known only at run time; annotate its parameter or variable with `: tl.constexpr`"
    return host_value_advice(value)


def _unusable_name(name: str, scope: Mapping[str, Any]) -> str | None:
    value = scope.get(name, getattr(builtins, name, None))
    if not callable(value) or (isinstance(value, type) and name in scope):
        return None
    return f"`{name}` is a Python function, which a kernel cannot call by name; {_instead_of(value)}"


def _bad_subscript(node: ast.Subscript, error: BaseException, owner: Any, index: Any) -> str | None:
    name = _text(node.value)
    if isinstance(error, KeyError):
        return f"`{name}` has no key {index!r}"
    if _is_pointer(owner) and (isinstance(index, int | tl.tensor)):
        return f"`{name}` is a pointer, which cannot be indexed; read an element with tl.load({name} + offset)"
    if not (isinstance(error, IndexError) and isinstance(owner, tuple)):
        return None
    if not owner and isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
        return f"`{name}` is empty, because `{_text(node.value.value)}` is a scalar or a pointer; {_NO_LAYOUT}"
    return f"the index {index} is out of range for `{name}`, which has length {len(owner)}"


def _bad_call(node: ast.Call, function: Any, args: Sequence[Any]) -> str | None:
    name = _text(node.func)
    if function is tl.device_print:
        first = args[len(node.keywords) :][:1]
        if first and not isinstance(first[0], str):
            example = ", ".join([f'"{_text(node.args[0])}"', *map(_text, node.args)])
            return f"`{name}` takes a string first, and then the values: write {name}({example})"
        return None
    if isinstance(node.func, ast.Attribute) and node.func.attr == "numel" and isinstance(function, int):
        return f"`{name}` is no method, but the size of a tile; {_NO_LAYOUT}"
    tensor = next((value for value in _leaves(args) if isinstance(value, tl.tensor)), None)
    home = str(getattr(function, "__module__", "")).partition(".")[0]
    is_python = callable(function) and not isinstance(function, JITFunction) and not is_builtin(function)
    if tensor is None or not is_python or home in ("triton", "tle", "tle_codegen") or _is_record(function):
        return None
    if function is len:
        return f"`len` does not take a kernel's tensor; {_NO_LAYOUT if _is_pointer(tensor) else 'use its `.shape[0]`'}"
    return (
        f"`{name}` runs in Python while the kernel compiles, so it cannot take run-time values; {_instead_of(function)}"
    )


def _instead_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    if function in (int, float, bool):
        return f"convert with `.to(tl.{dict(int='int32', float='float32', bool='int1')[name]})`"
    if callable(getattr(tl, name, None)):
        return f"use `tl.{name}`"
    return "use the functions of `triton.language`, or a helper with @triton.jit (@triton.constexpr_function for sizes)"


def _is_record(function: Any) -> bool:
    """Named tuples and methods of kernel values do take tensors."""
    is_named_tuple = isinstance(function, type) and issubclass(function, tuple)
    return is_named_tuple or is_kernel_value(getattr(function, "__self__", None))


def _is_pointer(value: Any) -> bool:
    return isinstance(value, tl.tensor) and bool(value.type.is_ptr())


def _leaves(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value) if isinstance(value, tuple) else [value]


def _text(node: ast.AST) -> str:
    return ast.unparse(node)
