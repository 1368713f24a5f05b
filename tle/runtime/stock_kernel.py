"""What tools that were written for Triton's compiled kernels expect of ours: binaries, streams and launch hooks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from triton import knobs
from triton.compiler.compiler import LazyDict
from triton.runtime.jit import JITFunction
from triton.tools.disasm import get_sass

from tle_codegen.target import Artifact, Grid

_BINARIES = ("cubin", "hsaco", "npubin")
_settings = knobs.runtime


class Assembly(dict[str, Any]):
    """Lists the stages that are text. A binary, or its disassembly, is there for whoever asks."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact.asm)
        files = artifact.metadata["output"].files if "output" in artifact.metadata else {}
        files = {**files, "npubin": artifact.binary} if "abi" in artifact.metadata else files
        self._binaries = {name: files[name] for name in _BINARIES if files.get(name)}

    def __missing__(self, stage: str) -> Any:
        return get_sass(self._binaries["cubin"]) if stage == "sass" and stage in self else self._binaries[stage]

    def __contains__(self, stage: object) -> bool:
        return super().__contains__(stage) or ("cubin" if stage == "sass" else stage) in self._binaries

    def get(self, stage: str, default: Any = None) -> Any:
        return self[stage] if stage in self else default  # noqa: SIM401


def _device_kind(target: str) -> str | None:
    return "npu" if target.startswith("Ascend") else "cuda" if target.startswith(("cuda", "hip")) else None


def _current_stream(target: str) -> int:
    kind = _device_kind(target)
    return getattr(torch.get_device_module(kind).current_stream(), f"{kind}_stream") if kind else 0


def on_stream(target: str, stream: Any) -> AbstractContextManager[Any]:
    """``stream`` is torch's object or a raw handle. The host has no streams."""
    kind = _device_kind(target)
    if stream is None or kind is None or stream == _current_stream(target):
        return nullcontext()
    module = torch.get_device_module(kind)
    if isinstance(stream, int):
        stream = module.ExternalStream(stream) if stream else module.default_stream()
    context: AbstractContextManager[Any] = module.stream(stream)
    return context


def has_launch_hooks() -> bool:
    """A hook is a function, or a chain that may hold none."""
    enter, leave = _settings.launch_enter_hook, _settings.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


@contextmanager
def announced(kernel: JITFunction, stock: Any, target: str, grid: Grid, values: Sequence[Any]) -> Iterator[None]:
    """Calls Triton's launch hooks around a launch, as profilers ask."""
    metadata = LazyDict({"name": kernel.__name__, "function": stock.function, "stream": _current_stream(target)})
    if kernel.launch_metadata:
        metadata.add(kernel.launch_metadata, (grid, stock.metadata, dict(zip(kernel.arg_names, values))))
    if _settings.launch_enter_hook:
        _settings.launch_enter_hook(metadata)
    try:
        yield
    finally:
        if _settings.launch_exit_hook:
            _settings.launch_exit_hook(metadata)
