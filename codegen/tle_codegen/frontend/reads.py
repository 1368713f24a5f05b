"""What the front end read outside the kernel's own text, so that a launch can tell whether its IR is still right.

Variables and attributes are read again. A Python function is followed through its code to the variables that it
reads; where that is not all it depends on, it is called again.
"""

from __future__ import annotations

import builtins
import dis
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from enum import Enum, EnumMeta
from numbers import Number
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
import triton.language as tl
from triton.runtime.jit import JITFunction

from tle_codegen.compat.jit import BOUND_METHODS, JITCallable
from tle_codegen.compat.language import aggregate_members, is_builtin, is_kernel_value
from tle_codegen.frontend.snapshots import EXACT_TYPES, snapshot

#: The results of these packages' functions depend on their arguments alone.
_PURE_PACKAGES = {"triton", "tle", "tle_codegen", "builtins", "math", "operator", "_operator", "itertools"}
#: The front end records what a ``JITFunction`` reads when it is called.
_CONSTANT_TYPES = (Number, str, bytes, range, slice, torch.dtype, torch.device, JITFunction)
_IMPURE_BUILTINS = {"open", "input", "eval", "exec", "globals", "__import__"}
_OPERATOR_NAMES = "add sub mul truediv floordiv mod pow lshift rshift and or xor neg pos invert eq ne lt le gt ge"
_CONVERSION_NAMES = "bool int float index len iter format str repr"
_OPERATORS = [f"__{side}{name}__" for name in f"{_OPERATOR_NAMES} {_CONVERSION_NAMES}".split() for side in ("", "r")]


#: Takes an owner, a name and a default, as ``getattr`` does.
Fetch = Callable[[Any, str, None], Any]


class Read(NamedTuple):
    name: str
    #: The snapshot of the value that was read.
    state: Hashable
    is_global_constexpr: bool


#: Stands for the value of a read whose contents can change, so that its snapshot is always compared.
_MUTABLE = object()


class Reads:
    def __init__(self) -> None:
        self._recorded: set[Hashable] = set()
        #: Plain tuples, which unpack fastest: every launch goes through them.
        self._checks: list[tuple[Fetch, Any, str, Any, Read]] = []
        self._followed: dict[FunctionType, bool] = {}

    def changed(self) -> Read | None:
        """The first read that would now give something else."""
        for fetch, owner, name, value, read in self._checks:
            try:
                now = fetch(owner, name, None)
            except Exception:  # The front end will meet this again, and give it a line.
                return read
            if now is not value and snapshot(now) != read.state:
                return read
        return None

    def variable(self, function: FunctionType, name: str) -> Any:
        """Records a global or closure variable of a function, and returns its value."""
        if name in function.__code__.co_freevars:
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            return self._record(_cell_contents, cell, name)
        return self._record(dict.get, function.__globals__, name)

    def attribute(self, owner: Any, name: str) -> Any:
        return self._record(getattr, owner, name)

    def contents(self, value: Any) -> None:
        """Records what a list or a dictionary holds."""
        if _is_mutable(value):
            self._record(_itself, value, type(value).__name__)

    def call(self, function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        """Records a call of anything but a ``@triton.jit`` function."""
        values = [*args, *keywords.values()]
        name = getattr(getattr(function, "__func__", function), "__name__", type(function).__name__)
        is_followed = self._follow(function)
        if is_followed and all(map(self._follow, values)):
            return
        if not is_builtin(function):
            plain = [*map(_plain, args)], {keyword: _plain(value) for keyword, value in keywords.items()}
            key = snapshot((function, plain))
            self._record(lambda *_: function(*plain[0], **plain[1]), None, name, key)
        elif is_followed and _is_pure(getattr(function, "__func__", function)):
            for value in values:
                self.operand(value)
        else:  # It emits IR, so it cannot be called again.
            self._unknown(name)

    def operand(self, value: Any) -> None:
        """Records the use of a value by an operator or a conversion, which its class may define."""
        value = _plain(value)
        if isinstance(value, tuple | list | tl.tuple):
            for item in value:
                self.operand(item)
        elif not isinstance(value, dict | type | ModuleType | Enum) and not self._follow(value):
            kind = type(value)
            methods = [vars(base)[name] for base in kind.__mro__[:-1] for name in _OPERATORS if name in vars(base)]
            if not all(self._follow_method(value, method) for method in methods if not _is_generated(method)):
                self._unknown(kind.__name__)
            for name in getattr(kind, "__dataclass_fields__", ()):
                self.attribute(value, name)

    def _unknown(self, name: str) -> None:
        self._record(lambda *_: object(), None, name, name)

    def _record(self, fetch: Fetch, owner: Any, name: str, key: Hashable = None) -> Any:
        key = key or (fetch, id(owner), name)
        try:
            value = fetch(owner, name, None)
        except Exception:
            value = None  # `changed` will fail too
        if key not in self._recorded:
            self._recorded.add(key)
            is_constexpr = isinstance(value, tl.constexpr)
            held = _MUTABLE if _is_mutable(value) and not is_constexpr else value
            read = Read(name, snapshot(value), is_constexpr and fetch is dict.get)
            self._checks.append((fetch, owner, name, held, read))
            if is_constexpr and fetch in (dict.get, _cell_contents, getattr):
                self.attribute(value, "value")
        return value

    def _follow(self, value: Any) -> bool:
        """Records what Python code can read through a value, and says whether that is certainly all."""
        value = _plain(value)
        if isinstance(value, Enum | EnumMeta):
            return _is_pure(value) or _has_only_members(value if isinstance(value, EnumMeta) else type(value))
        if type(value) in (tl.tensor, *EXACT_TYPES) or isinstance(value, _CONSTANT_TYPES):
            return True
        if isinstance(value, tuple | list | set | frozenset | tl.tuple | dict):
            return all(map(self._follow, value.items() if isinstance(value, dict) else value))
        if isinstance(value, (MethodType, *BOUND_METHODS)):
            return self._follow(value.__func__) and self._follow(value.__self__)
        if isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType):
            return self._follow(value.__self__)
        if isinstance(value, JITCallable):
            return self._follow(value.fn)
        if (members := aggregate_members(value)) is not None:
            return all(map(self._follow, members if isinstance(value, type) else vars(value).values()))
        if is_kernel_value(value) or _is_pure(value) or (isinstance(value, type) and issubclass(value, tuple)):
            return True
        return isinstance(value, FunctionType) and self._follow_function(value)

    def _follow_function(self, function: FunctionType) -> bool:
        if function not in self._followed:
            self._followed[function] = True  # for a function that calls itself
            code = self.attribute(function, "__code__")  # A notebook's autoreload replaces it.
            defaults = function.__defaults__, *(function.__kwdefaults__ or {}).values()
            names = {*_global_names(code), *code.co_freevars}
            values = [self.variable(function, name) for name in sorted(names)]
            owners = [value for value in values if isinstance(value, FunctionType | JITCallable | type)]
            values += [self.attribute(owner, name) for owner in owners for name in code.co_names if name in vars(owner)]
            self.contents(defaults)
            self._followed[function] = not names & _IMPURE_BUILTINS and all(map(self._follow, [*values, defaults]))
        return self._followed[function]

    def _follow_method(self, owner: object, method: object) -> bool:
        if not isinstance(method, FunctionType) or not self._follow_function(method):
            return False
        values = [self.attribute(owner, name) for name in method.__code__.co_names if hasattr(owner, name)]
        return all(not isinstance(value, MethodType) and self._follow(value) for value in values)


def _cell_contents(cell: Any, *_: object) -> Any:
    return cell.cell_contents


def _itself(value: Any, *_: object) -> Any:
    return value


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def _is_mutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return isinstance(value, list | dict | set | tl.constexpr)


def _is_pure(value: Any) -> bool:
    """Whether a module, class, function or instance belongs to one of the pure packages."""
    if isinstance(value, ModuleType):
        homes: list[object] = [value.__name__]
    elif isinstance(value, FunctionType):  # a decorator's wrapper has the `__module__` of what it wraps
        homes = [value.__module__, value.__globals__.get("__name__")]
    elif isinstance(value, type | BuiltinMethodType):
        homes = [value.__module__]
    else:
        homes = [type(value).__module__ != builtins.__name__ and type(value).__module__]
    return all(str(home).partition(".")[0] in _PURE_PACKAGES for home in homes)


def _has_only_members(kind: Any) -> bool:
    """Whether an enumeration has no method, property or attribute of its author's."""
    owners = [*(base for base in kind.__mro__ if base.__module__ not in ("enum", "builtins")), *kind]
    return all(name.startswith("_") or name in kind.__members__ for owner in owners for name in vars(owner))


def _is_generated(method: object) -> bool:
    """Whether ``dataclasses`` wrote this method, which then reads the fields alone."""
    function = getattr(method, "__wrapped__", method)
    return isinstance(function, FunctionType) and function.__code__.co_filename == "<string>"


def _global_names(code: CodeType) -> Iterator[str]:
    """An import counts as a use of ``__import__``."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif instruction.opname == "IMPORT_NAME":
            yield "__import__"
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)
