"""The static verdicts against the checker, on generated kernels whose tensors are cut short."""

import random
import runpy

import pytest
import torch

import tle
from generated.compare import IMPORTS, torch_arguments
from generated.kernels import generate
from tle.analysis import check_bounds


def leaves_a_tensor(kernel, grid, arguments):
    try:
        with tle.target("check"):
            kernel[grid](**arguments)
    except tle.CheckError as error:
        assert error.kind == "out-of-bounds"
        return True
    return False


@pytest.mark.parametrize("seed", range(8))
def test_a_proof_and_a_fault_are_both_borne_out_by_a_run(seed, tmp_path):
    case, rng, path = generate(seed), random.Random(seed), tmp_path / "generated.py"
    path.write_text(IMPORTS + case.source)
    kernel = runpy.run_path(str(path))["kernel"]
    whole = torch_arguments(case)
    assert not check_bounds(kernel, case.grid, **whole).faulty
    name = rng.choice([name for name, value in whole.items() if isinstance(value, torch.Tensor)])
    cut = whole | {name: whole[name][: rng.choice([20, 100, 300, 1000])]}
    report = check_bounds(kernel, case.grid, **cut)
    if report.faulty or report.all_proved:
        assert leaves_a_tensor(kernel, case.grid, cut) == bool(report.faulty)
