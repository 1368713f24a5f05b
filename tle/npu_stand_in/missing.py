"""What the stand-in lacks. Large projects name much of it at import, so it fails only when it is called."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

from tle_codegen.compat.patches import LazyModules

#: ``torch_npu`` brings the last two, which are its compilers of graphs.
_PACKAGES = ("torch_npu", "torchair", "npugraph_ex")


class Missing(type):
    """A class, so that it can stand in an annotation or an ``isinstance``."""

    def __new__(cls, name: str) -> Missing:
        return super().__new__(cls, name, (), {})

    def __init__(cls, name: str) -> None:
        super().__init__(name, (), {})

    def __getattr__(cls, name: str) -> Missing:
        return _member(cls.__name__, name)

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"`{cls.__name__}` is part of Huawei's software, which TLE's stand-in does not have")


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
