"""The names that kernels written for FlagTree, triton-ascend and DLCompiler import. All are aliases of ours."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

import triton.language as tl

import tle
from tle.dsa import ascend
from tle.dsa._buffer import AddressSpace
from tle.dsa.ascend import libdevice
from tle.spellings import _adapters as adapters

#: Older releases of triton-ascend have these directly on ``triton.language``.
_ON_TL = """extract_slice insert_slice get_element compile_hint multibuffer parallel sync_block_set sync_block_wait
    sync_block_all"""


def _exports(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def _modules() -> dict[str, ModuleType | dict[str, Any]]:
    """Each alias, after its parent: one of our modules, or the contents of a new one."""
    extension = _exports(ascend) | {
        "ascend_address_space": AddressSpace,
        "copy_from_ub_to_l1": ascend.copy,
        "debug_barrier": adapters.debug_barrier,
        "SYNC_IN_VF": adapters.SYNC_IN_VF,
        **{name: getattr(libdevice, name) for name in ("atan2", "finitef", "isfinited")},
    }
    buffer_language = {
        **{name: getattr(ascend, name) for name in ("subview", "to_buffer", "to_tensor")},
        "alloc": adapters.alloc_dtype_first,
        "address_space": AddressSpace,
        "buffer": tle.dsa.Buffer,
    }
    deeplink = extension | {
        "alloc": adapters.alloc_filled_tensor,
        **adapters.Layout.__members__,
        **{name: getattr(adapters, name) for name in ("SyncFlag", "set_cross_flag", "wait_cross_flag")},
    }
    flagtree: dict[str, ModuleType | dict[str, Any]] = {"": _exports(tle), ".dsa": tle.dsa, ".dsa.ascend": ascend}
    return {
        **{
            f"triton.experimental.tle{middle}{end}": each
            for middle in ("", ".language")
            for end, each in flagtree.items()
        },
        "triton.language.extra.cann": {},
        "triton.language.extra.cann.extension": extension,
        "triton.language.extra.cann.libdevice": libdevice,
        "triton.language.extra.ascend": {},
        "triton.language.extra.ascend.libdevice": libdevice,
        "triton.language.extra.deeplink": deeplink,
        "triton.extension": {},
        "triton.extension.buffer": {},
        "triton.extension.buffer.language": buffer_language,
        "triton.backends.ascend": {},
        "triton.backends.ascend.testing": {"do_bench_npu": tle.testing.do_bench_npu},
    }


def _new_package(name: str, contents: dict[str, Any]) -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=True))
    vars(module).update(contents, __all__=list(contents))
    return module


def install() -> None:
    """Adds each name that does not exist yet. A real module is left alone, with all that is under it."""
    real: list[str] = []
    for name, alias in _modules().items():
        if name.startswith(tuple(real)) or name in sys.modules or importlib.util.find_spec(name):
            real.append(f"{name}.")
            continue
        parent, _, child = name.rpartition(".")
        sys.modules[name] = alias if isinstance(alias, ModuleType) else _new_package(name, alias)
        setattr(importlib.import_module(parent), child, sys.modules[name])
    for name in _ON_TL.split():
        vars(tl).setdefault(name, getattr(ascend, name))
    vars(tl.math).setdefault("tanh", libdevice.tanh)  # type: ignore[attr-defined]
