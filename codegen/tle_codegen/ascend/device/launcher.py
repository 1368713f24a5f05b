"""Turns a compiled artifact into a function that launches it on the current NPU and stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tle_codegen.ascend.abi import KernelAbi, TaskType
from tle_codegen.ascend.device.acl import Runtime
from tle_codegen.ascend.device.arguments import ArgumentBlock, require_on_device
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.toolchain import Toolchain
from tle_codegen.errors import LaunchError, SetupError
from tle_codegen.target import Artifact, Grid, KernelSource, Launcher


def load(artifact: Artifact, source: KernelSource, toolchain: Toolchain) -> Launcher:
    try:
        import torch_npu
    except ImportError as error:
        raise SetupError(
            "running on an NPU needs CANN and the torch-npu of your torch's version, as `tle info` shows; "
            "without an NPU, use the target 'sim'"
        ) from error
    if not artifact.binary:
        raise SetupError(f"{toolchain.last_stage()} has made no object file of {source.name}; `tle info` checks CANN")
    return _LoadedKernel(torch_npu, artifact, source)


class _LoadedKernel:
    def __init__(self, torch_npu: Any, artifact: Artifact, source: KernelSource) -> None:
        final = FinalIR(artifact.metadata["generic"])
        if any("init_debug" in function.attributes["sym_name"] for function in final.functions):
            raise LaunchError(
                "printing and assertions on an NPU need a channel to the host that this launcher does not open; "
                "run the kernel with the target 'sim' to see them",
                source.location,
            )
        self._torch_npu = torch_npu
        self._source = source
        self._abi: KernelAbi = artifact.metadata["abi"]
        self._binary = artifact.binary
        self._runtime = Runtime(source.location)
        types = [parameter.type for parameter in source.parameters]
        self._block = ArgumentBlock([*["u64"] * self._abi.takes_flag_address, "*i64", "u64", *types, *["i32"] * 3])
        # Two kernels that each wait for all their blocks could otherwise hold half of the cores each.
        self._starts_together = artifact.metadata["barrier"] is not None
        #: For each device: the function, and the arguments that come before the lock.
        self._loaded: dict[int, tuple[int, list[int]]] = {}

    def __call__(self, grid: Grid, arguments: Sequence[Any]) -> None:
        abi, device = self._abi, self._torch_npu.npu.current_device()
        require_on_device(self._source, arguments, f"npu:{device}")
        block_count = abi.block_count(grid)
        # The caching allocator reuses freed memory only for later work on this stream, so these may go after the call.
        lock = workspace = None
        if abi.lock_count:
            lock = torch.full((abi.lock_count,), abi.lock_init, dtype=torch.int64, device=f"npu:{device}")
        if abi.workspace_bytes:
            workspace = torch.empty(abi.workspace_bytes * block_count, dtype=torch.uint8, device=f"npu:{device}")
        stream = self._stream_after_queued_work(device)
        if device not in self._loaded:
            self._loaded[device] = self._load()
        function, leading = self._loaded[device]
        workspace_address = 0 if workspace is None else workspace.data_ptr() + abi.shared_bytes * block_count
        packed = self._block.pack([*leading, lock, workspace_address, *arguments, *grid])
        self._runtime.launch(function, block_count, stream, packed, self._starts_together)

    def _stream_after_queued_work(self, device: int) -> int:
        """``torch_npu`` hands operations to the device from a queue on another thread, which a direct launch would
        overtake. Asking for the raw stream waits until that queue is empty, so it comes after all torch calls."""
        stream = self._torch_npu._C._npu_getCurrentRawStream(device)
        if not stream:
            raise LaunchError(
                "an earlier torch_npu operation failed, so the kernel was not launched", self._source.location
            )
        return stream

    def _load(self) -> tuple[int, list[int]]:
        function = self._runtime.load_function(self._binary, self._abi.entry, self._abi.task_type is TaskType.VECTOR)
        return function, [self._runtime.flag_address()] if self._abi.takes_flag_address else []
