"""What the stand-in lacks. Large projects name much of it at import, so it fails only when it is called."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from tle_codegen.compat.patches import LazyModules

#: ``torch_npu`` brings the last two, which are its compilers of graphs.
_PACKAGES = ("torch_npu", "torchair", "npugraph_ex")


class Missing(type):
    """A class, so that it can stand in an annotation, an ``isinstance`` or the bases of another class."""

    _path: str

    def __new__(cls, name: str, bases: tuple[type, ...] = (), contents: dict[str, Any] | None = None) -> Missing:
        return super().__new__(cls, name, bases, contents or {"_path": name})

    def __init__(cls, name: str, *rest: Any) -> None:
        super().__init__(name, (), {})

    def __getattr__(cls, name: str) -> Missing:
        if "_path" not in vars(cls):  # A project's own class, which pytest and others probe.
            raise AttributeError(name)
        return _member(cls._path, name)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"`{cls._path}` is part of Huawei's software, which TLE's stand-in does not have")


def _member(owner: str, name: str) -> Missing:
    if name.startswith("__"):
        raise AttributeError(name)
    return Missing(f"{owner}.{name}")


def missing_names(module: str) -> dict[str, Any]:
    """The contents of a module in which every name is missing."""
    return {"__getattr__": partial(_member, module)}


class MissingModules(LazyModules):
    def maker_of(self, name: str) -> Callable[[], Mapping[str, Any]] | None:
        return super().maker_of(name) or (partial(missing_names, name) if name.split(".")[0] in _PACKAGES else None)
