"""The GPU back end: TLE IR becomes TTIR, which stock Triton compiles for NVIDIA and AMD."""

from tle_codegen.gpu.architecture import Architecture
from tle_codegen.gpu.target import GpuTarget


def create_target(name: str) -> GpuTarget:
    return GpuTarget(Architecture.parse(name))
