"""What the compiler needs to know about each GPU."""

from __future__ import annotations

from dataclasses import dataclass

from triton.backends.compiler import GPUTarget

from tle_codegen.machine import Feature, Machine

_KIB = 1024
#: The shared memory that one program may use, by compute capability or AMD architecture.
_SHARED_KIB: dict[int | str, int] = {
    **{70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99},
    **{"gfx950": 160, "gfx1250": 320},
    **dict.fromkeys(["gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1200", "gfx1201"], 64),
    **dict.fromkeys(["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151"], 64),
}
#: The compute capabilities that have each feature.
_NVIDIA_FEATURES = {
    Feature.NAMED_BARRIERS: range(70, 1000),
    Feature.ASYNC_COPY: range(80, 1000),
    Feature.WARP_SUMS: range(80, 1000),
    Feature.ASYNC_DOT: (90,),
    Feature.CLUSTERS: range(90, 1000),
    Feature.TMA: range(90, 1000),
    Feature.FLOAT8: range(89, 1000),
    Feature.WARP_ROLES: (90,),
}
#: From NVIDIA's data sheets of the A100 80GB and the H100, both as SXM modules.
_RATES: dict[int | str, dict[str, float]] = {
    80: {"dot": 312e12, "global": 2.039e12},
    90: {"dot": 989e12, "global": 3.35e12},
}


@dataclass(frozen=True, kw_only=True)
class Architecture(Machine):
    """Its memories are ``shared`` and ``registers``, the register file of one multiprocessor or compute unit."""

    stock: GPUTarget

    @classmethod
    def parse(cls, name: str) -> Architecture:
        if name not in _ARCHITECTURES:
            raise ValueError(f"unknown GPU target {name!r}; the known ones are {', '.join(_ARCHITECTURES)}")
        return _ARCHITECTURES[name]

    @property
    def warp_size(self) -> int:
        return int(self.stock.warp_size)


def _describe(model: int | str) -> Architecture:
    backend = "cuda" if isinstance(model, int) else "hip"
    return Architecture(
        name=f"{backend}:{model}",
        features=frozenset(feature for feature, models in _NVIDIA_FEATURES.items() if model in models),
        memories={"shared": _SHARED_KIB[model] * _KIB, "registers": (256 if backend == "cuda" else 512) * _KIB},
        rates=_RATES.get(model, {}),
        stock=GPUTarget(backend, model, 64 if str(model).startswith("gfx9") else 32),
    )


_ARCHITECTURES = {architecture.name: architecture for architecture in map(_describe, _SHARED_KIB)}
