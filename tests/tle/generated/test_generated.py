import math
import os
import re
import signal
import time
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, reject, settings, strategies

import tle
from generated import model
from generated.case import Case
from generated.compare import compare, defined, launch, torch_arguments
from generated.kernels import draw_case, generate
from generated.shrink import shrink
from generated.tiles import Invalid
from generated.workers import results


@pytest.fixture(autouse=True)
def may_fall_back(strict, monkeypatch):
    """A random kernel may well get a slower form, and that form has to be right too."""
    monkeypatch.delenv("TLE_STRICT")


@strategies.composite
def cases(draw, target):
    """For Hypothesis, which makes every choice and so can shrink them."""
    case = draw_case(draw(strategies.integers(0, 1000)), draw(strategies.randoms(use_true_random=False)), target)
    try:
        model.expected_outputs(case)
    except Invalid:
        reject()
    return case


def targets(config):
    """Each comparison runs the checker too, so that needs none of its own beside another target."""
    chosen = (config.getoption("--target") or ["cpu"]) + config.getoption("--compile-for")
    return [target for target in chosen if target != "check"] or chosen


def assert_agreement(case, target):
    finding = compare(case, target)
    assert finding is None, f"{finding.details}\n\n{case.source}"


@pytest.mark.parametrize("seed", range(40))
def test_the_model_the_checker_and_the_target_agree(pytestconfig, seed):
    for target in targets(pytestconfig):
        assert_agreement(generate(seed, target), target)


@settings(max_examples=20, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(strategies.data())
def test_they_agree_on_the_kernels_that_hypothesis_draws(pytestconfig, data):
    for target in targets(pytestconfig):
        assert_agreement(data.draw(cases(target)), target)


@pytest.fixture(scope="module")
def sources():
    return [generate(seed).source for seed in range(300) if seed % 10 in (2, 4, 5, 6, 7, 8)]


@pytest.mark.parametrize(
    "feature",
    [
        r"alias_\w+_0\b",
        r"alias_\w+_[1-9]",
        r"(?s)dsa\.copy\(alias_.*tl\.dot.*tl\.store\(out_[^\n]*step",
        r"in_float8e4nv, in_float8e5",
        *(f'input_precision="{precision}"' for precision in ("tf32", "ieee", "tf32x3", "bf16x3", "bf16x6")),
        *(f"allow_tf32={allowed}" for allowed in (True, False)),
        *(rf"(?s)float8.*max_num_imprecise_acc={depth}\b" for depth in (0, 32, 64)),
        *(f"out_dtype=tl.{dtype}" for dtype in ("float16", "float32", "int32")),
        r"\+= tl\.dot",
        r"tl\.dot\(dsa\.to_tensor\(b\d+\), tl\.load",
        r"tl\.dot\(dsa\.to_tensor\(ready\.\w+\), tl\.load",
        r"tl\.dot\(\(dsa\.to_tensor\(ready\.\w+\) - 1\)",
        r"(?s)for [^\n]*\n +for .*(t\d+) = tl\.load\(index.*tl\.dot\([^\n]*mask=\1 >= 0",
        r"(\n {8,}t\d+ \+?= tl\.dot.*){3}",
    ],
)
def test_the_seeds_cover(sources, feature):
    assert any(re.search(feature, source) for source in sources)


def test_overlapping_arguments_share_memory():
    case = Case(0, "def kernel(alias_int32_0, alias_int32_3, out_int32): pass", (1,), output_size=8)
    same, shifted, whole = torch_arguments(case).values()
    assert same is whole
    assert shifted.data_ptr() == whole[3:].data_ptr()


def test_a_target_gets_no_dtype_that_it_must_refuse():
    seeds = [seed for seed in range(60) if "float8e4nv" in generate(seed).source]
    assert seeds
    assert not any("float8" in generate(seed, "sim").source for seed in seeds)
    assert not any("float8e4nv" in generate(seed, "cuda:80").source for seed in seeds)


def misbehave(job):
    if job == "hang":
        signal.pause()
    if job == "crash":
        os._exit(3)
    return os.getpid() if job == "fail" else None


def test_a_job_that_hangs_or_crashes_spoils_no_other():
    found = dict(results(misbehave, ["hang", 1, "crash", 2, 3], 2, seconds_per_job=3, deadline=math.inf))
    assert (found.pop("hang").kind, found.pop("crash").kind) == ("hang", "crash")
    assert found == {1: None, 2: None, 3: None}


def test_a_process_is_not_used_again_after_a_failure():
    assert len({process for _, process in results(misbehave, ["fail"] * 3, 1, 60, math.inf)}) == 3


def test_the_deadline_ends_a_run_with_a_job_still_going():
    assert list(results(misbehave, ["hang", 1], 1, 60, deadline=time.monotonic() + 0.1)) == []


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
