"""Global memory, which is the storage of CPU tensors."""

from __future__ import annotations

import ctypes
import gc
from typing import Any

import numpy as np
import torch

from .memory import Buffer, poisoned

#: So many bytes can be read before any allocation.
_HEAP_HEADER_BYTES = 16


def host_address(buffer: Buffer) -> int:
    return buffer.memory.ctypes.data + buffer.base


class GlobalMemory:
    """For one launch. A pointer may reach all of its tensor's storage."""

    def __init__(self, workspace: Buffer) -> None:
        self.workspace = workspace
        self._storages = {host_address(workspace): workspace} if workspace.end else {}

    def bind(self, name: str, tensor: Any) -> Buffer:
        """Tensors that share storage share a memory, so that races between them show."""
        storage = (tensor if isinstance(tensor, torch.Tensor) else tensor.base).untyped_storage()
        slack = getattr(storage, "slack_bytes", 0)  # The stand-in for torch_npu leaves room after a tensor.
        before = _HEAP_HEADER_BYTES if slack else 0
        start, size = storage.data_ptr() - before, before + storage.nbytes() + slack
        memory = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(start))
        whole = self._storages.setdefault(start, Buffer.in_global_memory(name, memory, before, slack))
        return whole._replace(name=name, base=tensor.data_ptr() - start)

    def at(self, address: int) -> Buffer:
        """The buffer for a pointer that the kernel made from an integer."""
        for start, whole in self._storages.items():
            if 0 <= address - start < whole.end:
                return whole._replace(base=address - start)
        # A table of addresses points to tensors that the launch was not given.
        for tensor in gc.get_objects():
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided:
                storage = tensor.untyped_storage()
                if 0 <= address - storage.data_ptr() < storage.nbytes():
                    self.bind("a tensor that is no argument", tensor)
                    return self.at(address)
        return Buffer.in_global_memory(f"the address {address:#x}, which is in no tensor", poisoned(0))
