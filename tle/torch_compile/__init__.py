"""Launches under ``torch.compile``. Each becomes one operator of the graph, which launches as eager code would."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

_DYNAMO = "torch._dynamo"
#: Before it, Dynamo lacks parts that the patches use.
_OLDEST_TORCH = "2.9"


def _patch_torch() -> None:
    importlib.import_module("tle.torch_compile.patches")


class _AfterDynamo(importlib.abc.MetaPathFinder):
    """Importing Dynamo takes seconds, so the patches wait until something else does."""

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _DYNAMO or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _patch_torch()

        spec.loader.exec_module = execute_and_patch
        return spec


def install() -> None:
    if torch.__version__ < _OLDEST_TORCH:
        return
    if _DYNAMO in sys.modules:
        _patch_torch()
    else:
        sys.meta_path.insert(0, _AfterDynamo())
