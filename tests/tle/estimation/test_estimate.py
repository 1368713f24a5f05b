"""``tle.estimate`` on kernels: its figures, what the tensors hold afterwards, and where else it shows."""

import itertools
import json

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import line_of
from tle.cli import main
from tle.estimation import results, trace
from tle.estimation.api import timing_only
from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.timing import sampling

CHIP = find_chip("Ascend910B4")
PIPES = {"cube", "vector", "scalar", "global to L1", "L1 to L0", "L0C to global", "global to UB", "UB to global"}


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr = 4096):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        offsets = start + tl.arange(0, BLOCK)
        values = tl.load(x + offsets, offsets < n)
        tl.store(out + offsets, values * 2, offsets < n)


@triton.jit
def matmul(a, b, out, size, STAGES: tl.constexpr):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 256 + tl.arange(0, 256)
    total = tl.zeros((128, 256), tl.float32)
    for start in dsa.pipeline(0, size, 256, num_stages=STAGES):
        depth = start + tl.arange(0, 256)
        lhs = tl.load(a + rows[:, None] * size + depth[None, :])
        total = tl.dot(lhs, tl.load(b + depth[:, None] * size + columns[None, :]), total)
    tl.store(out + rows[:, None] * size + columns[None, :], total.to(tl.float16))


@triton.jit
def gather(table, indices, out):
    rows, columns = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, 128)[None, :]
    index = tl.load(indices + rows)
    tl.store(out + rows * 128 + columns, tl.load(table + index * 128 + columns, index >= 0, other=0.0))


@triton.jit
def triangle(x, out):
    total = tl.zeros((1024,), tl.float32)
    for row in range(tl.program_id(0) + 1):
        total += tl.load(x + row * 1024 + tl.arange(0, 1024))
    tl.store(out + (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * 1024 + tl.arange(0, 1024), total)


@triton.jit
def work_queue(counter, out, count):
    task = tl.atomic_add(counter, 1)
    while task < count:
        tl.store(out + task * 64 + tl.arange(0, 64), tl.full((64,), 1.0, tl.float32))
        task = tl.atomic_add(counter, 1)


@triton.jit
def halve_until_small(x, out):
    values = tl.load(x + tl.arange(0, 64))
    while tl.max(values, 0) > 1:
        values *= 0.5
    tl.store(out + tl.arange(0, 64), values)


@triton.jit
def exp_of_product(a, b, out):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(8):
        total += tl.exp(tl.dot(tl.load(a + tl.program_id(0) * 4096 + tile), tl.load(b + step * 4096 + tile)))
    tl.store(out + tl.program_id(0) * 4096 + tile, total)


def doubled(n, programs=40, **options):
    x, out = torch.arange(n, dtype=torch.float32), torch.zeros(n)
    with tle.estimate(**options) as estimate:
        double[(programs,)](x, out, n)
    return estimate, x, out


def test_a_small_launch_is_simulated_and_its_bytes_are_exact():
    estimate, x, out = doubled(10_000)
    assert torch.equal(out, x * 2)
    assert estimate.global_bytes == 80_000 and estimate.busy.keys() == PIPES
    assert estimate.busy["cube"] == 0 < estimate.busy["vector"] < estimate.busy["global to UB"] < 1
    assert "results from the simulator" in str(estimate)


def test_a_small_launch_is_checked_as_in_the_simulator():
    with pytest.raises(tle.CheckError, match="`x`") as raised, tle.estimate():
        double[(1,)](torch.zeros(10), torch.zeros(100), 100)
    assert raised.value.line == line_of(double, "tl.load")


def test_a_large_stream_takes_its_bytes_over_the_shared_bandwidth_and_has_real_results():
    estimate, x, out = doubled(1 << 26)
    assert torch.equal(out, x * 2)
    assert estimate.seconds == pytest.approx(2 * x.nbytes / CHIP.rates["global"], rel=0.05)
    assert "results from the CPU target" in str(estimate) and "bandwidth that the cores share" in str(estimate)


def test_launches_add_up_and_enclosing_estimates_count_them():
    with tle.estimate() as outer:
        assert (outer.seconds, outer.global_bytes, set(outer.busy.values())) == (0, 0, {0})
        inner = doubled(5000)[0]
        doubled(5000)
    assert (outer.seconds, outer.global_bytes) == (2 * inner.seconds, 2 * inner.global_bytes)
    assert outer.busy == pytest.approx(inner.busy)
    double[(1,)](torch.zeros(8), torch.zeros(8), 8)
    assert outer.seconds == 2 * inner.seconds


def test_a_faster_chip_takes_less_time():
    assert doubled(1 << 18, chip="Ascend910B1")[0].seconds < doubled(1 << 18)[0].seconds


def test_a_chip_without_a_model_and_a_second_chip_are_refused():
    with pytest.raises(ValueError, match="910B"), tle.estimate("Ascend950"):
        pass
    with pytest.raises(tle.LaunchError, match="inside an estimate"), tle.estimate("Ascend910B1"), tle.target("sim"):
        double[(1,)](torch.zeros(8), torch.zeros(8), 8)


def test_a_pipeline_overlaps_a_matmuls_loads_and_the_cubes_share_is_that_of_its_peak():
    a, seconds = torch.empty(4096, 4096, dtype=torch.float16), {}
    for stages in (1, 2):
        with timing_only(CHIP.name) as estimate:
            matmul[32, 16](a, a, torch.empty_like(a), 4096, stages, multibuffer=False)
        seconds[stages] = estimate.seconds
    assert seconds[2] < 0.7 * seconds[1]
    assert estimate.busy["cube"] == pytest.approx(2 * 4096**3 / CHIP.rates["dot"] / estimate.seconds, rel=0.05)
    assert estimate.global_bytes == 32 * 16 * (128 + 256) * 4096 * 2 + a.nbytes


def test_results_that_are_too_costly_are_nan_with_a_warning(monkeypatch):
    monkeypatch.setattr(results, "MAX_SIMULATED_CYCLES", 0)
    monkeypatch.setattr(results, "MAX_NATIVE_CYCLES", 0)
    with pytest.warns(tle.KernelWarning, match="results are missing, and NaN now fills `out`;"):
        estimate, x, out = doubled(5000)
    assert out.isnan().all() and torch.equal(x, torch.arange(5000.0)) and "NO RESULTS" in str(estimate)
    integers, out = torch.arange(5000, dtype=torch.int32), torch.zeros(5000, dtype=torch.int32)
    with tle.estimate():
        double[(2,)](integers, out, 5000)
    assert torch.equal(out, integers * 2), "nothing could mark integers as missing"


def test_the_indices_decide_which_rows_are_loaded():
    indices = torch.randint(100, (64,), dtype=torch.int32)
    indices[::4] = -1
    with timing_only(CHIP.name) as estimate:
        gather[(4,)](torch.empty(100, 128), indices, out := torch.zeros(64, 128))
    assert estimate.global_bytes == indices.nbytes + 48 * 512 + out.nbytes and not out.any()


def test_floats_that_decide_a_loop_are_computed():
    def vector_seconds(largest):
        with timing_only(CHIP.name) as estimate:
            halve_until_small[(1,)](torch.full((64,), largest), torch.empty(64))
        return estimate.seconds * estimate.busy["vector"]

    none, ten, twenty = map(vector_seconds, (1.0, 2.0**10, 2.0**20))
    assert ten > 5 * none and twenty - ten == pytest.approx(ten - none)


def test_timing_undoes_the_stores_that_it_needs():
    counter, out = torch.zeros(1, dtype=torch.int32), torch.zeros(50, 64)
    with tle.estimate() as estimate:
        work_queue[(3,)](counter, out, 50)
    assert counter.item() == 53 and out.all()
    assert estimate.global_bytes > out.nbytes


def test_a_sample_of_unequal_programs_comes_close_to_all_of_them(monkeypatch):
    def estimated():
        with timing_only(CHIP.name) as estimate:
            triangle[64, 16](torch.empty(64, 1024), torch.empty(1024, 1024))
        return estimate

    whole = estimated()
    monkeypatch.setattr(sampling, "MAX_EFFORT", 100_000)
    sampled = estimated()
    assert "programs sampled" in str(sampled) and "programs sampled" not in str(whole)
    assert sampled.seconds == pytest.approx(whole.seconds, rel=0.1)
    assert sampled.global_bytes == pytest.approx(whole.global_bytes, rel=0.1)


def test_the_long_blocks_of_a_persistent_kernel_are_sampled_in_parts(monkeypatch):
    def estimated():
        a = torch.empty(2000, 64, 64, dtype=torch.float16)
        with timing_only(CHIP.name) as estimate:
            exp_of_product[(2000,)](a, a, torch.empty(a.shape))
        return estimate, estimate._launches[0].timing

    whole, _ = estimated()
    monkeypatch.setattr(sampling, "MAX_EFFORT", 30_000)
    sampled, timing = estimated()
    assert timing.block_count == CHIP.cube_cores and timing.sampled < 1 / CHIP.cube_cores
    assert sampled.seconds == pytest.approx(whole.seconds, rel=0.1)


def test_the_report_names_the_busiest_pipe_and_its_line():
    heading, _, _, _, busiest, pipe, line, *_ = str(doubled(100_000)[0]).splitlines()
    assert heading.startswith("Estimated time on Ascend910B4") and "The busiest pipe is global to UB" in busiest
    assert "global to UB" in pipe and f"test_estimate.py:{line_of(double, 'tl.load')}  values = tl.load" in line


def test_the_trace_has_a_track_for_each_pipe_whose_slices_do_not_overlap(tmp_path):
    with tle.estimate() as estimate:
        doubled(100_000, programs=2)
        doubled(100_000, programs=2)
    estimate.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    slices = sorted((event["tid"], event["ts"], event["ts"] + event["dur"]) for event in events if event["ph"] == "X")
    assert {"launches", "scalar", "vector", "global to UB", "UB to global"} <= {*tracks.values()}
    assert all(first[0] != second[0] or first[2] <= second[1] + 1e-6 for first, second in itertools.pairwise(slices))
    assert max(end for *_, end in slices) == pytest.approx(estimate.seconds * 1e6, abs=0.01)
    assert any("tl.load" in event["name"] for event in events) and "left out" not in tracks.values()


def test_a_trace_that_is_cut_short_covers_the_rest_of_the_block(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "MAX_EVENTS", 200)
    with tle.estimate() as estimate:
        doubled(400_000, programs=1)
    estimate.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    block, rest = (
        next(event for event in events if event["name"] == name) for name in ("block 0", "more instructions")
    )
    assert block["ts"] < rest["ts"] and rest["ts"] + rest["dur"] == pytest.approx(block["ts"] + block["dur"], abs=0.01)


@pytest.mark.parametrize("autotune", [tle.autotune, triton.autotune])
def test_autotuners_rank_by_the_estimate_and_their_trials_do_not_count(autotune):
    def never(*args, **kwargs):
        raise AssertionError("the simulator was timed")

    configs = [triton.Config({"BLOCK": size}) for size in (64, 4096)]
    tuned = autotune(configs, key=["n"], do_bench=never, cache_results=False)(double)
    x, out = torch.randn(20_000), torch.zeros(20_000)
    with tle.estimate() as estimate:
        tuned[(2,)](x, out, 20_000)
    assert tuned.best_config.kwargs == {"BLOCK": 4096} and torch.equal(out, x * 2)
    assert tuned.configs_timings[tuned.best_config][0] == pytest.approx(estimate.seconds * 1e3)


SCRIPT = """\
import sys, torch, triton, triton.language as tl

@triton.jit
def negate(x, out):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    values = tl.load(x + offsets)
    tl.store(out + offsets, -values)

out = torch.zeros(4096)
negate[(4,)](torch.ones(4096), out)
print("sum", int(out.sum()), *sys.argv[1:], file=sys.stderr)
"""


def test_the_command_prints_the_report_and_writes_the_trace(tmp_path, capsys):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert main(["estimate", "--chip", "Ascend910B2", "--trace", str(tmp_path / "t.json"), str(script), "-x"]) == 0
    printed = capsys.readouterr()
    assert "sum -4096 -x" in printed.err and json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert printed.out.startswith("Estimated time on Ascend910B2") and "script.py:6  values = " in printed.out
    with pytest.raises(SystemExit):
        main(["estimate", "--chip", "Ascend950", str(script)])


def test_explain_shows_the_estimate_in_each_form(tmp_path, capsys):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    assert main(["explain", str(script), "--target=Ascend910B4", "--target=cpu", "--json", "--html"]) == 0
    printed = capsys.readouterr()
    ascend, cpu = json.loads(printed.out)["kernels"][0]["targets"]
    assert "sum -4096" in printed.err and cpu["estimate"] is None and ascend["estimate"]["global_bytes"] == 32768
    assert ascend["estimate"]["lines"][0]["place"]["line"] == 6
    assert "The busiest pipe is global to UB" in script.with_suffix(".html").read_text()
    main(["explain", str(script), "--target=Ascend910B4"])
    assert "Time on Ascend910B4\n    An estimated" in capsys.readouterr().out
