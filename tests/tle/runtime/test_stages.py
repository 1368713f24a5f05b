import pytest
import torch

import tle
from helpers import kernel_from

SOURCE = """
@triton.jit
def kernel(x):
    tl.store(x + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)) * 3)
"""


@pytest.fixture
def with_edited(tmp_path, monkeypatch):
    """Dumps the kernel's stages, and returns a fresh kernel for which one is replaced: it has 5 in place of 3."""

    def edit(target, stage):
        monkeypatch.setenv("TLE_DUMP", str(tmp_path / "dump"))
        compiled = tle.compile(kernel_from(SOURCE, tmp_path), torch.float32, target=target)
        files = {file.suffix[1:]: file for file in (tmp_path / "dump").glob("kernel.*")}
        assert {stage: file.read_text() for stage, file in files.items()} == compiled.asm
        files[stage].write_text(compiled.asm[stage].replace("3.000000e+00", "5.000000e+00"))
        monkeypatch.setenv("TLE_OVERRIDE", str(files[stage]))
        return kernel_from(SOURCE, tmp_path)

    return edit


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_edited_linalg_runs_and_never_reaches_other_runs(with_edited, target, tmp_path, monkeypatch):
    x = torch.ones(2, 32)
    with tle.target(target):
        with_edited(target, "linalg")[(1,)](x[0])
        monkeypatch.delenv("TLE_OVERRIDE")
        kernel_from(SOURCE, tmp_path)[(1,)](x[1])
    assert x[:, 0].tolist() == [5, 3]


def test_edited_ttgir_reaches_the_ptx(with_edited):
    ptx = tle.compile(with_edited("cuda:90", "ttgir"), torch.float32, target="cuda:90").asm["ptx"]
    assert "0f40A00000" in ptx and "0f40400000" not in ptx


def test_a_stage_that_cannot_be_replaced_is_refused(with_edited):
    with pytest.raises(tle.CompileError, match="only linalg"):
        tle.compile(with_edited("cpu", "tle"), torch.float32, target="cpu")
