"""What an owner of an NPU is told about packages that cannot work together."""

import os
import subprocess
import sys

import pytest

from tle.cli import npu_info
from tle_codegen import packages
from tle_codegen.errors import SetupError


def install(folder, name, version, *requirements):
    """Only the metadata of a package."""
    record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir()
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requirements)]
    (record / "METADATA").write_text("\n".join(lines))
    return record


@pytest.mark.parametrize(
    ("torch", "torch_npu", "advice"),
    [
        (["2.13.0+cpu"], None, "missing: run `pip install torch-npu==2.13.0`"),
        (["2.13.0", "nvidia-cublas"], None, "missing: run `pip install torch==2.13.0+cpu "),
        (["2.14.1", "cuda-toolkit"], "2.14.0", "built for GPUs, as 2.14.1 was: run `pip install torch==2.14.0+cpu "),
        (["2.13.0+cpu"], "2.10.0.post4", "does not suit torch 2.13.0+cpu: run `pip install torch==2.10.0+cpu "),
        (["2.12.0+cpu"], "2.12.0.post3", None),
    ],
)
def test_torch_and_torch_npu_must_match(tmp_path, monkeypatch, torch, torch_npu, advice):
    install(tmp_path, "torch", *torch)
    if torch_npu:
        install(tmp_path, "torch-npu", torch_npu)
    monkeypatch.syspath_prepend(tmp_path)
    assert advice in packages.torch_npu_conflict() if advice else not packages.torch_npu_conflict()


def test_info_names_triton_ascend_and_a_torch_npu_that_fails(tmp_path, monkeypatch):
    install(tmp_path, "triton-ascend", "3.2.0")
    (tmp_path / "torch_npu.py").write_text("raise OSError('libhccl.so: cannot open')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SetupError, match=r"triton-ascend 3\.2\.0 is installed.*virtual environment"):
        npu_info.PROBES["stock Triton"]()
    with pytest.raises(SetupError, match=r"libhccl.*\n.*set_env\.sh"):
        npu_info.PROBES["torch_npu"]()


def test_a_torch_that_torch_npu_keeps_from_being_imported_is_explained(tmp_path):
    install(tmp_path, "torch", "2.14.1", "cuda-toolkit")
    (install(tmp_path, "torch-npu", "2.14.0") / "entry_points.txt").write_text(
        "[torch.backends]\ntorch_npu = torch_npu:x"
    )
    (tmp_path / "torch_npu.py").write_text("raise RuntimeError('Two accelerators')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run([sys.executable, "-m", "tle", "info"], env=environment, capture_output=True, text=True)
    assert "Two accelerators" in done.stderr and "pip install torch==2.14.0+cpu" in done.stderr
