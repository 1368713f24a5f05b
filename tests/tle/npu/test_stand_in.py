"""The stand-in for ``torch_npu`` changes torch for good, so each test has a process of its own."""

import os
import subprocess
import sys
from pathlib import Path


def python(*arguments, folder, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, path), *sys.path])}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_plugin_runs_a_projects_tests_in_a_worker_of_xdist(tmp_path):
    (tmp_path / "conftest.py").write_text("import os, torch_npu\nassert os.environ['TLE_TARGET'] == 'check'")
    (tmp_path / "test_project.py").write_text(Path(__file__).with_name("host_code.py").read_text())
    python("-m", "pytest", "-p", "pytest_tle", "--tle-npu", "--tle-target", "check", "-q", "-n", "1", folder=tmp_path)


def test_the_plugin_imports_nothing_unless_it_is_asked(tmp_path):
    check = "import sys\ndef test():\n    assert not {'tle', 'torch', 'triton', 'torch_npu'} & set(sys.modules)"
    (tmp_path / "test_project.py").write_text(check)
    python("-m", "pytest", "-p", "pytest_tle", folder=tmp_path)


def test_a_module_runs_with_its_own_arguments(tmp_path):
    (tmp_path / "tool.py").write_text("import sys, torch\nprint(__name__, sys.argv[1:], torch.ones(1).npu().device)")
    done = python("-m", "tle", "run", "--npu", "-m", "tool", "--target", "-m", folder=tmp_path)
    assert done.stdout == "__main__ ['--target', '-m'] npu:0\n"


def test_a_real_torch_npu_is_never_hidden(tmp_path):
    (tmp_path / "torch_npu.py").write_text("ORIGIN = 'vendor'")
    (tmp_path / "script.py").write_text("import torch, torch_npu\nprint(torch_npu.ORIGIN, hasattr(torch, 'npu'))")
    done = python("-m", "tle", "run", "--npu", "script.py", folder=tmp_path, path=[tmp_path])
    assert done.stdout == "vendor False\n" and "torch_npu is installed" in done.stderr
