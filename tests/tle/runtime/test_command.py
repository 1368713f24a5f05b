import pytest

from helpers import IMPORTS
from tle.cli import main

SCRIPT = """
import sys

@triton.jit
def kernel(x):
    tl.store(x, tl.sum(tl.load(x + tl.arange(0, 8))))

x = torch.ones(int(sys.argv[1]))
print(kernel[(1,)](x).target, x[0].item())
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv("TLE_TARGET", "")
    path = tmp_path / "script.py"
    path.write_text(IMPORTS + SCRIPT)
    return str(path)


def test_run_passes_arguments_and_the_target(script, capsys):
    assert main(["run", script, "8"]) == main(["run", "--target", "check", script, "8"]) == 0
    assert capsys.readouterr().out == "cpu 8.0\ncheck 8.0\n"


def test_run_reports_a_fault_with_its_line(script, capsys):
    assert main(["run", "--target", "check", script, "5"]) == 1
    assert f"{script}:11" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["missing.py"], ["--target", "tpu", __file__]])
def test_run_refuses_bad_usage(script, capsys, arguments):
    with pytest.raises(SystemExit):
        main(["run", *arguments])
    assert arguments[len(arguments) // 2] in capsys.readouterr().err


def test_info_tries_each_target(capsys):
    assert main(["info"]) == 0
    statuses = {line[:15].strip(): line[15:] for line in capsys.readouterr().out.splitlines()}
    assert statuses["cpu"] == statuses["check"] == statuses["sim"] == "runs"
    assert statuses["cuda:90"] == statuses["hip:gfx950"] == "compiles"
