"""The target ``"cpu"``: Linalg, compiled to machine code for this machine."""

from tle_codegen.cpu.target import CpuTarget, create_target

__all__ = ["CpuTarget", "create_target"]
