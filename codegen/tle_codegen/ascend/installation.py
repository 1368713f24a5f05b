"""Finds Huawei's programs, and checks their versions."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tle_codegen.errors import SetupError

#: The series of AscendNPU-IR for which TLE's workarounds and audits were made.
_COMPILER_SERIES = "1.2."
#: That of CANN 9.0. With an older last stage, the compiler does not link the library that its output calls.
_OLDEST_LAST_STAGE = (0, 2, 0)
_INSTALL_COMPILER = "run `pip install 'ascendnpu-ir==1.2.0'`, which the `ascend` extra has"
_INSTALL_CANN = "install CANN 9.1 and source its set_env.sh"


def find_compiler() -> tuple[Path, str]:
    """The folder and the version of ``ascendnpu-ir``; without that, of the compiler that CANN puts on ``PATH``."""
    package = importlib.util.find_spec("ascendnpuir")
    if package and package.origin:
        folder, version = Path(package.origin).parent / "bin", importlib.metadata.version("ascendnpu-ir")
    elif program := shutil.which("bishengir-compile"):
        folder, version = Path(program).resolve().parent, version_of(program)
    else:
        raise SetupError(f"compiling for Ascend needs Huawei's compiler: {_INSTALL_COMPILER}")
    if not version.startswith(_COMPILER_SERIES):
        found = f"the one in {folder} is {version or 'of an unknown version'}"
        raise SetupError(
            f"TLE needs version {_COMPILER_SERIES}x of Huawei's compiler, and {found}: {_INSTALL_COMPILER}"
        )
    return folder, version


def find_last_stage(name: str) -> Path:
    """``hivmc`` or ``hivmc-a5``, which makes machine code and comes with CANN alone."""
    program = shutil.which(name)
    if program is None:
        raise SetupError(f"the compiler's last stage, `{name}`, is not on PATH: {_INSTALL_CANN}")
    version = version_of(program)
    if version and tuple(map(int, version.split("."))) < _OLDEST_LAST_STAGE:
        raise SetupError(f"{program} is version {version}, from CANN 8.5 or older, which is too old: {_INSTALL_CANN}")
    return Path(program)


@cache
def version_of(program: str) -> str:
    """Empty if the program does not say."""
    try:
        printed = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{program} does not run ({error}): {_INSTALL_CANN}") from None
    found = re.match(r"\S+ (\d+\.\d+\.\d+)", printed)
    return found[1] if found else ""
