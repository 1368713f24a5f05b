"""The checker: an unforgiving NumPy interpreter of TLE IR, and the reference meaning of the language."""

from tle_codegen.check.target import create_target, run_function

__all__ = ["create_target", "run_function"]
