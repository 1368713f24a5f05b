"""What ``tle run`` and the pytest plugin set up before a user's code runs."""

from __future__ import annotations

import os
import sys

from tle import npu_stand_in
from tle.runtime.targets import host_target


def prepare(target: str | None, npu: bool) -> None:
    """Raises ``ValueError`` for a target that cannot run on the host."""
    if target:
        os.environ["TLE_TARGET"] = target  # so that threads and child processes follow
    host_target()
    if npu and not npu_stand_in.install():
        print("tle: torch_npu is installed, so it is used, and not TLE's stand-in", file=sys.stderr)
