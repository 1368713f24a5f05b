"""The MLIR text of each op that is left after the rewrites, by op name."""

from tle_codegen.linalg.ops import buffers, control, memory, reductions, scalars, shapes  # noqa: F401
from tle_codegen.linalg.ops.table import LOWERINGS

__all__ = ["LOWERINGS"]
