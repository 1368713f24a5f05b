"""The "sim" target: runs the vendor compiler's final IR for 910B on CPU tensors."""

from .target import create_target

__all__ = ["create_target"]
