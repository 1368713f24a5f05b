"""Launches kernels on an NPU, on ``torch_npu`` tensors.

This code has not yet run on an NPU. It is tested against a stand-in library that records the calls.
"""

from .launcher import load

__all__ = ["load"]
