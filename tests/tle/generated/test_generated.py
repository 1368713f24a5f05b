import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings

import tle
from generated import model
from generated.compare import compare, defined, launch
from generated.kernels import cases, generate
from generated.shrink import shrink
from generated.tiles import Invalid


def assert_agreement(case, config):
    for target in (config.getoption("--target") or ["cpu"]) + config.getoption("--compile-for"):
        finding = compare(case, target)
        assert finding is None, f"{finding.details}\n\n{case.source}"


@pytest.mark.parametrize("seed", range(40))
def test_the_model_the_checker_and_the_target_agree(pytestconfig, seed):
    assert_agreement(generate(seed), pytestconfig)


@settings(max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(cases())
def test_they_agree_on_the_kernels_that_hypothesis_draws(pytestconfig, case):
    assert_agreement(case, pytestconfig)


def test_a_seed_names_one_kernel():
    assert generate(3) == generate(3) != replace(generate(4), seed=3)


def test_the_checker_and_the_model_agree_on_kernels_with_a_copy_left_out():
    verdicts = []
    for seed in range(12):
        case = generate(seed)
        case = replace(case, source=re.sub(r"dsa\.copy\(in_.*", "pass", case.source, count=1))
        try:
            model.expected_outputs(case)
        except Invalid:
            with defined(case) as kernel, pytest.raises(tle.CheckError, match="undefined-value"):
                launch(kernel, case, "check")
            verdicts.append("caught")
        else:
            assert compare(case, "check") is None
            verdicts.append("harmless")
    assert set(verdicts) == {"caught", "harmless"}


def test_a_planted_disagreement_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(model.Language, "maximum", staticmethod(model.Language.minimum))
    cases = (case for case in map(generate, range(100)) if "tl.maximum" in case.source)
    case = next(case for case in cases if compare(case, "check"))
    small = shrink(case, lambda smaller: (compare(smaller, "check") or ())[:2] == ("check", "wrong result"), seconds=60)
    assert "tl.maximum" in small.source
    assert len(small.source) < len(case.source) / 2
