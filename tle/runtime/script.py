"""Running a user's script in this process."""

from __future__ import annotations

import runpy
import sys
from collections.abc import Sequence
from pathlib import Path


def run_module(name: str, arguments: Sequence[str]) -> None:
    """As ``python -m name arguments`` would."""
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def run_script(path: str, arguments: Sequence[str]) -> None:
    """As ``python path arguments`` would."""
    saved = sys.argv, sys.path
    sys.argv, sys.path = [path, *arguments], [str(Path(path).resolve().parent), *sys.path]
    try:
        runpy.run_path(str(Path(path).absolute()), run_name="__main__")
    finally:
        sys.argv, sys.path = saved
