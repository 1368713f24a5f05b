"""The lit tests of the dialect, the passes and the CPU's code generator."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[3] / "mlir_ext" / "test"


@pytest.mark.parametrize("folder", sorted({file.parent.name for file in SUITE.rglob("*.mlir")}))
def test_lit(folder):
    lit = Path(sysconfig.get_path("scripts"), "lit")
    run = subprocess.run([lit, "--verbose", "--workers=1", SUITE / folder], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
