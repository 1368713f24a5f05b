"""FlagTree's names for GPUs. They are spellings of the core language, so they work on every target."""

from tle.dsa import _missing
from tle.dsa._loops import pipeline
from tle.dsa._pointers import local_ptr
from tle.gpu import types
from tle.gpu._barriers import PENDING, READY, alloc_barrier, alloc_barriers, barrier, barrier_arrive, barrier_wait
from tle.gpu._buffers import alloc, copy, memory_space, smem, store_tensor, to_tensor
from tle.gpu._warps import warp_specialize, wgmma, wgmma_wait
from tle.gpu.types import buffered_tensor

__getattr__ = _missing.of_gpu
__all__ = [
    "PENDING", "READY", "alloc", "alloc_barrier", "alloc_barriers", "barrier", "barrier_arrive", "barrier_wait",
    "buffered_tensor", "copy", "local_ptr", "memory_space", "pipeline", "smem", "store_tensor", "to_tensor", "types",
    "warp_specialize", "wgmma", "wgmma_wait",
]  # fmt: skip
