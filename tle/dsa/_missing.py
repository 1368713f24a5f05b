"""What a kernel is told when it uses a name of FlagTree's that TLE lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn


def complaining(module: str, names: str) -> Callable[[str], NoReturn]:
    """A module's ``__getattr__``. It raises ``AttributeError``, so that ``hasattr`` still tells the truth."""

    def __getattr__(name: str) -> NoReturn:
        if name in names.split():
            raise AttributeError(f"TLE does not provide FlagTree's `{module}.{name}`")
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return __getattr__


of_tle = complaining(
    "tle", "raw range sharding reshard make_sharded_tensor ShardedTensor ShardingSpec distributed_dot S P B MeshConfig"
)
of_gpu = complaining(
    "tle.gpu",
    "tmem set_layout shared_layout swizzled_shared_layout nv_mma_shared_layout tensor_memory_layout BlockEncoding "
    "MmaEncoding DotOperandEncoding SlicedEncoding",
)
