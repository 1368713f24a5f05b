"""The shared-memory path for Hopper: ``cp.async``, ``wgmma`` and roles. docs/hopper.md describes it."""

from tle_codegen.gpu.hopper import declarations  # noqa: F401
