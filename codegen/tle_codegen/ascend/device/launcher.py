"""Turns a compiled artifact into a function that launches it on the current NPU and stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tle_codegen.ascend.abi import KernelAbi, TaskType
from tle_codegen.ascend.device.acl import Runtime
from tle_codegen.ascend.device.arguments import ArgumentBlock
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.errors import LaunchError, SetupError
from tle_codegen.target import Artifact, Grid, KernelSource, Launcher


def load(artifact: Artifact, source: KernelSource) -> Launcher:
    try:
        import torch_npu
    except ImportError as error:
        raise SetupError(
            "running on an NPU needs CANN and `pip install 'triton-tle[npu]'`; without one, use the target 'sim'"
        ) from error
    if not artifact.binary:
        raise SetupError(
            "the compiler's last stage, `hivmc`, comes with CANN and was not found: source CANN's set_env.sh"
        )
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
        self._block = ArgumentBlock(["u64", "*i64", "u64", *types, "i32", "i32", "i32"])
        self._loaded: dict[int, tuple[int, int]] = {}

    def __call__(self, grid: Grid, arguments: Sequence[Any]) -> None:
        abi, device = self._abi, self._torch_npu.npu.current_device()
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
        function, flag_address = self._loaded[device]
        workspace_address = 0 if workspace is None else workspace.data_ptr() + abi.shared_bytes * block_count
        packed = self._block.pack([flag_address, lock, workspace_address, *arguments, *grid])
        self._runtime.launch(function, block_count, stream, packed)

    def _stream_after_queued_work(self, device: int) -> int:
        """``torch_npu`` hands operations to the device from a queue on another thread, which a direct launch would
        overtake. Asking for the raw stream waits until that queue is empty, so it comes after all torch calls."""
        stream = self._torch_npu._C._npu_getCurrentRawStream(device)
        if not stream:
            raise LaunchError(
                "an earlier torch_npu operation failed, so the kernel was not launched", self._source.location
            )
        return stream

    def _load(self) -> tuple[int, int]:
        function = self._runtime.load_function(self._binary, self._abi.entry, self._abi.task_type is TaskType.VECTOR)
        return function, self._runtime.flag_address()
