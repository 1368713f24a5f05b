"""What the compiler needs to know about each GPU."""

from __future__ import annotations

from dataclasses import dataclass

from triton.backends.compiler import GPUTarget

_KIB = 1024
#: The shared memory that one program may use, by compute capability or AMD architecture.
_SHARED_KIB: dict[int | str, int] = {
    **{70: 96, 75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99},
    **{"gfx950": 160, "gfx1250": 320},
    **dict.fromkeys(["gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1200", "gfx1201"], 64),
    **dict.fromkeys(["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151"], 64),
}


@dataclass(frozen=True)
class Architecture:
    #: ``cuda`` or ``hip``.
    backend: str
    #: A compute capability such as 90, or a name such as ``gfx950``.
    model: int | str

    @classmethod
    def parse(cls, name: str) -> Architecture:
        known = [cls("cuda" if isinstance(model, int) else "hip", model) for model in _SHARED_KIB]
        for architecture in known:
            if str(architecture) == name:
                return architecture
        raise ValueError(f"unknown GPU target {name!r}; the known ones are {', '.join(map(str, known))}")

    def __str__(self) -> str:
        return f"{self.backend}:{self.model}"

    @property
    def warp_size(self) -> int:
        return 64 if str(self.model).startswith("gfx9") else 32

    @property
    def shared_bytes(self) -> int:
        return _SHARED_KIB[self.model] * _KIB

    @property
    def register_bytes(self) -> int:
        """The register file of one multiprocessor or compute unit."""
        return 256 * _KIB if self.backend == "cuda" else 512 * _KIB

    @property
    def stock(self) -> GPUTarget:
        return GPUTarget(self.backend, self.model, self.warp_size)
