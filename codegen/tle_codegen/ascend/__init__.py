"""The Ascend target: TLE IR to Linalg, then through Huawei's compiler."""

from tle_codegen.ascend import declarations  # noqa: F401
from tle_codegen.ascend.support import portability_warnings
from tle_codegen.ascend.target import AscendTarget
from tle_codegen.target import Target

__all__ = ["AscendTarget", "create_target", "portability_warnings"]


def create_target(name: str) -> Target:
    return AscendTarget(name)
