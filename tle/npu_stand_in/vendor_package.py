"""The package ``torch_npu``, with its operators and the submodules that host code imports."""

from __future__ import annotations

import enum
import functools
import itertools
import warnings
from contextlib import nullcontext
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tle import ops
from tle.npu_stand_in import torch_module
from tle.npu_stand_in.missing import Missing, missing_names
from tle_codegen.compat.patches import new_module

_VERSION = torch.__version__.partition("+")[0]
_OPERATOR_PREFIXES = ("npu_", "_npu_", "empty_with_", "fast_gelu", "scatter_update")
#: The vendor's operators that ``tle.ops`` has, under the same name without ``npu_``.
_OURS = ("sparse_flash_attention", "lightning_indexer")
_Format = enum.IntEnum("_Format", {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_NZ": 29})
#: Types that only the vendor's operators take. Each is 256 more than its number in CANN.
_VENDOR_DTYPES = (
    "hifloat8 float8_e5m2 float8_e4m3fn float8_e8m0fnu float6_e3m2 float6_e2m3 float4_e2m1fn_x2 float4_e1m2fn_x2"
)
_PROFILER_SETTINGS = {
    "ProfilerActivity": "CPU NPU",
    "ProfilerLevel": "Level0 Level1 Level2 Level_none",
    "ExportType": "Text Db",
    "AiCMetrics": """AiCoreNone PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB ResourceConflictRatio
        L2Cache MemoryAccess""",
}


def _missing_operator(name: str) -> Missing:
    if not name.startswith(_OPERATOR_PREFIXES):
        raise AttributeError(f"TLE's stand-in for torch_npu has no `torch_npu.{name}`")
    return Missing(f"torch_npu.{name}")


class _Profile(nullcontext[Any]):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(self)
        warnings.warn("torch_npu.profiler records nothing without an NPU", stacklevel=2)

    def start(self) -> None:
        """There is nothing to record."""

    stop = step = start


def _profiler() -> dict[str, Any]:
    settings = {name: enum.Enum(name, members) for name, members in _PROFILER_SETTINGS.items()}
    unused = dict.fromkeys(("_ExperimentalConfig", "schedule", "tensorboard_trace_handler"), lambda *_, **__: None)
    return {"profile": _Profile, **settings, **unused}


def modules() -> dict[str, ModuleType]:
    """By name, each after its parent."""
    contents: dict[str, Any] = {
        "": {
            "__version__": _VERSION,
            "__file__": __file__,
            "__getattr__": _missing_operator,
            **{f"npu_{name}": getattr(ops, name) for name in _OURS if name in ops.__all__},
            "npu_format_cast": lambda tensor, *args, **kwargs: tensor,  # A format never shows in a tensor's values.
            "get_npu_format": lambda tensor: _Format.ND,
            "Format": _Format,
            "int4": 285,
            **dict(zip(_VENDOR_DTYPES.split(), itertools.count(290))),
        },
        "._C": {"_npu_getCurrentRawStream": lambda device: torch_module.current_stream().npu_stream},
        ".npu": torch_module,
        **{f".npu.{name}": torch_module for name in ("utils", "memory", "streams", "graphs", "random")},
        ".npu.amp": {"autocast": functools.partial(torch.autocast, "npu")},
        ".profiler": _profiler(),
        ".profiler.dynamic_profile": {"init": _Profile, "step": _Profile},
        ".version": {"__version__": _VERSION, "git_version": "stand-in"},
        ".contrib": new_module("torch_npu.contrib", {}),  # so that `from ... import transfer_to_npu` does import it
    }
    made: dict[str, ModuleType] = {}
    for end, content in contents.items():
        parent, _, child = (name := f"torch_npu{end}").rpartition(".")
        made[name] = content if isinstance(content, ModuleType) else new_module(name, missing_names(name) | content)
        if parent:
            setattr(made[parent], child, made[name])
    return made


class _CudaMeansNpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            return "npu" if isinstance(value, str | torch.device) and str(value).split(":")[0] == "cuda" else value

        return func(*map(moved, args), **{name: moved(value) for name, value in (kwargs or {}).items()})


def transfer_to_npu() -> dict[str, Any]:
    """Importing the module of this name makes host code for CUDA use the NPU. It has no contents."""
    shared = {name: value for name, value in vars(torch_module).items() if callable(value) and name[0] != "_"}
    vars(torch.cuda).update({name: shared[name] for name in torch.cuda.__all__ if name in shared})
    vars(torch.cuda).update(CUDAGraph=torch_module.NPUGraph)
    for name, ours in {"cuda": "npu", "is_cuda": "is_npu"}.items():
        setattr(torch.Tensor, name, getattr(torch.Tensor, ours))
    _CudaMeansNpu().__enter__()
    return {}
