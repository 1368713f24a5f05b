"""Imports Triton and torch before all else, to give the fix where one of them cannot work."""

import tle_codegen.compat  # noqa: F401  (checks Triton's version)
from tle_codegen.errors import SetupError
from tle_codegen.packages import torch_npu_conflict

try:
    import torch  # noqa: F401
except RuntimeError as error:
    if "torch_npu" not in str(error):
        raise
    _fix = torch_npu_conflict() or "source CANN's set_env.sh"
    raise SetupError(f"torch cannot be imported, since torch_npu fails with: {error.__cause__}\n{_fix}") from None
