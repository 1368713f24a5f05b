"""TLE's patches of Triton, the private functions of Triton that it calls, and the differences between versions."""

import triton

from tle_codegen.errors import SetupError
from tle_codegen.packages import triton_ascend_conflict

_OLDEST, _NEWEST = (3, 6), (3, 9)

TRITON_VERSION = tuple(int(part) for part in triton.__version__.split(".")[:2])
if not _OLDEST <= TRITON_VERSION <= _NEWEST:
    _fix = triton_ascend_conflict() or "Run: pip install 'triton>=3.6,<3.10'"
    raise SetupError(f"TLE needs Triton 3.6 to 3.9, and found {triton.__version__}. {_fix}")
