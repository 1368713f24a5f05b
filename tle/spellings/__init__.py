"""The names that kernels written for FlagTree, triton-ascend and DLCompiler import. All are aliases of ours."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import triton.language as tl

from tle import dsa, gpu, testing
from tle.dsa import _missing, ascend
from tle.dsa._buffer import AddressSpace
from tle.dsa.ascend import libdevice
from tle.spellings import _adapters as adapters
from tle.spellings._utilities import LAZY_MODULES as LAZY_MODULES

#: Older releases of triton-ascend have these directly on ``triton.language``.
_ON_TL = """extract_slice insert_slice get_element compile_hint multibuffer parallel sync_block_set sync_block_wait
    sync_block_all"""
BUILTINS = {name: getattr(ascend, name) for name in _ON_TL.split()}


def _exports(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def modules(exported: dict[str, Any]) -> dict[str, ModuleType | dict[str, Any]]:
    """Each alias, after its parent: one of our modules, or the contents of a new one. ``exported`` is from ``tle``."""
    extension = _exports(ascend) | {
        "ascend_address_space": AddressSpace,
        "copy_from_ub_to_l1": ascend.copy,
        "debug_barrier": adapters.debug_barrier,
        **{name: getattr(adapters, name) for name in ("SYNC_IN_VF", "IteratorType", "builtin", "is_builtin")},
        **{name: getattr(adapters, name) for name in ("FixpipePreQuantMode", "FixpipePreReluMode", "custom_semantic")},
        **dict.fromkeys(("AffineMap", "affine_map"), adapters.AffineMap),
        **{name: getattr(libdevice, name) for name in ("atan2", "finitef", "isfinited")},
    }
    buffer_language = {
        **{name: getattr(ascend, name) for name in ("subview", "to_buffer", "to_tensor")},
        "alloc": adapters.alloc_dtype_first,
        "address_space": AddressSpace,
        "buffer": dsa.Buffer,
        "builtin": adapters.builtin,
        "is_builtin": adapters.is_builtin,
    }
    deeplink = extension | {
        "alloc": adapters.alloc_filled_tensor,
        "layout": adapters.Layout,
        **adapters.Layout.__members__,
        **{name: getattr(adapters, name) for name in ("SyncFlag", "set_cross_flag", "wait_cross_flag", "async_task")},
        "gather": tl.gather,
    }
    flagtree: dict[str, ModuleType | dict[str, Any]] = {
        "": exported | {"__getattr__": _missing.of_tle},
        ".gpu": gpu,
        ".gpu.types": gpu.types,
        ".dsa": dsa,
        ".dsa.ascend": ascend,
        ".dsa.ascend.libdevice": libdevice,
    }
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
        "triton.language.extra.deeplink.cann": {},
        **{f"triton.language.extra.deeplink{middle}.extension": deeplink for middle in ("", ".cann")},
        **{f"triton.language.extra.deeplink{middle}.libdevice": libdevice for middle in ("", ".cann")},
        "triton.language.extra.deeplink.cann.buffer": buffer_language,
        "triton.extension": {},
        "triton.extension.buffer": {},
        "triton.extension.buffer.language": buffer_language,
        "triton.backends.ascend": {"do_bench_npu": testing.do_bench_npu},
        "triton.backends.ascend.testing": {"do_bench_npu": testing.do_bench_npu},
    }
