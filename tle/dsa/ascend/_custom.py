"""Custom ops: calls of prebuilt Ascend routines, with a portable body for the other targets."""

from __future__ import annotations

import enum
import inspect
import os
from typing import Any, TypeVar

import triton.language as tl
from triton.runtime.jit import JITFunction

from tle.dsa._arguments import builtin, describe
from tle.dsa._scopes import PIPE
from tle_codegen.compat.language import Symbol, as_kernel_value, flatten, unwrap

Definition = TypeVar("Definition", bound=type)
_registry: dict[str, type] = {}


class CORE(Symbol, enum.Enum):
    """The cores that a custom op runs on."""

    VECTOR = enum.auto()
    CUBE = enum.auto()
    CUBE_OR_VECTOR = enum.auto()
    CUBE_AND_VECTOR = enum.auto()


class MODE(Symbol, enum.Enum):
    """How a custom op uses the vector unit."""

    SIMD = enum.auto()
    SIMT = enum.auto()
    MIX = enum.auto()


@builtin
def int64(value: Any, _semantic: Any = None) -> tl.tensor:
    """Passes an integer to a custom op in 64 bits, where it would have 32."""
    return _semantic.cast(_semantic.to_tensor(value), tl.int64)


def register_custom_op(op: Definition) -> Definition:
    """A class decorator that defines an op for :func:`custom`.

    The class has ``core`` (a ``CORE``), ``pipe`` (a ``PIPE``) and ``mode`` (a ``MODE``), and may have:

    - ``name``, by default the class's own, which must be unique;
    - ``symbol`` and ``bitcode``: the routine that Ascend calls, and the file that holds it;
    - ``portable``: a ``@triton.jit`` function that takes the same arguments, less ``out``, and returns the
      results. It runs wherever the routine cannot;
    - a constructor, which gives the signature and may check the arguments.
    """
    if not inspect.isclass(op):
        raise TypeError(f"register_custom_op decorates a class, not {op!r}")
    name = getattr(op, "name", op.__name__)
    for field, kind in (("core", CORE), ("pipe", PIPE), ("mode", MODE)):
        if not isinstance(getattr(op, field, None), kind):
            raise TypeError(f"the custom op {name!r} needs `{field}`, a member of {kind.__name__}")
    if not isinstance(getattr(op, "portable", None), JITFunction | None):
        raise TypeError(f"`portable` of the custom op {name!r} must be a @triton.jit function")
    if name in _registry:
        raise ValueError(f"there is a custom op called {name!r} already")
    _registry[name] = op
    return op


@builtin
def custom(name: str, *args: Any, out: Any = (), _semantic: Any = None, _generator: Any = None, **kwargs: Any) -> Any:
    """Calls a registered op. ``out`` is a tensor or a list of them; the results have their shapes and dtypes."""
    if name not in _registry:
        raise ValueError(f"there is no custom op called {describe(name)}; define one with @register_custom_op")
    definition: Any = _registry[name]
    for field in ("core", "pipe", "mode", "symbol", "bitcode", "portable"):
        _generator.context.reads.attribute(definition, field)
    outputs = out if isinstance(out, tuple) else (out,)
    if not all(isinstance(output, tl.tensor) for output in outputs):
        raise TypeError(f"`out` must be a tensor or a list of tensors, not {describe(out)}")
    op = object.__new__(definition)
    op.arg_type = {}  # A constructor may name the dtype of a scalar argument here.
    inputs: dict[Any, Any] = dict(enumerate((*args, *kwargs.values())))
    if inspect.isfunction(definition.__init__):
        signature = inspect.signature(definition)
        op.__init__(*args, **kwargs, **({"out": out} if "out" in signature.parameters else {}))
        inputs = signature.bind_partial(*args, **kwargs).arguments

    portable = getattr(definition, "portable", None)
    if _semantic.builder.options.calls_vendor_routines and hasattr(op, "symbol"):
        results = _call_routine(_semantic, name, op, inputs, outputs)
    elif portable is None:
        raise NotImplementedError(
            f"the custom op {name!r} needs a `portable` body here; only Ascend calls its `symbol`"
        )
    else:
        keywords = {keyword: as_kernel_value(value) for keyword, value in kwargs.items()}
        returned = unwrap(_generator.call_JitFunction(portable, list(map(as_kernel_value, args)), keywords))
        results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
        if [getattr(result, "type", None) for result in results] != [output.type for output in outputs]:
            raise TypeError(
                f"the portable body of {name!r} returns {describe(results)}, but `out` is {describe(outputs)}"
            )
    return results[0] if len(results) == 1 else tl.tuple(list(results)) if results else None


def _call_routine(semantic: Any, name: str, op: Any, inputs: dict[Any, Any], outputs: tuple[tl.tensor, ...]) -> Any:
    operands = []
    for parameter, value in inputs.items():
        for item in value if isinstance(value, tuple) else () if value is None else (value,):
            tensor = semantic.to_tensor(item)
            operands.append(semantic.cast(tensor, op.arg_type[parameter]) if parameter in op.arg_type else tensor)
    call = semantic.builder.op(
        "tle.custom",
        flatten([*operands, *outputs]),
        [output.handle.type for output in outputs],
        name=name,
        symbol=op.symbol,
        bitcode=os.path.abspath(op.bitcode) if hasattr(op, "bitcode") else None,
        core=op.core.name,
        pipe=op.pipe.name,
        mode=op.mode.name,
    )
    return [tl.tensor(result, output.type) for result, output in zip(call.results, outputs)]
