"""Timings are scripted here, so that no test depends on the machine's speed."""

import io
import json
import math
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton import Config

import tle
from helpers import Output, random
from tle import dsa
from tle.runtime.bound_kernel import BoundKernel
from tle.tuning.search import Search
from tle.tuning.tiles import derive_tiles
from tle_codegen.target import get_target


class Stopwatch:
    """Gives each configuration the time that ``cost`` names, and remembers which were timed."""

    def __init__(self, cost=lambda meta: 1.0):
        self.cost, self.timed = cost, []

    def options(self, **others):
        return {"pre_hook": self.see, "do_bench": self.time, "cache_results": False, **others}

    def see(self, arguments, reset_only=False):
        self.arguments = arguments

    def time(self, run, quantiles):
        run()
        self.timed.append(self.arguments)
        return [self.cost(self.arguments)] * len(quantiles)


def blocks(n, name="BLOCK"):
    return lambda meta: (triton.cdiv(n, meta[name]),)


@triton.jit
def increment(x, out, n, BLOCK: tl.constexpr, STEP: tl.constexpr = 1):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.static_assert(STEP > 0)
    tl.store(out + offsets, tl.load(x + offsets, offsets < n) + STEP, offsets < n)


@triton.jit
def unmasked(x, out, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets) + 1)


@triton.jit
def row_sums(x, out, n, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * n + columns, columns < n, other=0)))


@triton.jit
def copied_row(x, out, n, WIDTH: tl.constexpr):
    buffer = dsa.alloc([WIDTH], tl.float32, dsa.ascend.UB)
    dsa.copy(x + tl.arange(0, WIDTH), buffer, [n])
    dsa.copy(buffer, out + tl.arange(0, WIDTH), [n])


@triton.jit
def two_levels(x, out, n, OUTER: tl.constexpr, INNER: tl.constexpr):
    for step in range(OUTER // INNER):
        offsets = tl.program_id(0) * OUTER + step * INNER + tl.arange(0, INNER)
        tl.store(out + offsets, tl.load(x + offsets, offsets < n) + 1, offsets < n)


@triton.jit
def matmul(a, b, out, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, k, DEPTH):
        depth = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows % m * k + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * n + columns, columns < n, other=0.0), total)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def space_of(kernel, grid, *args):
    names = [parameter.name for parameter in kernel.params[len(args) :] if not parameter.has_default]
    return derive_tiles(names, lambda sizes: BoundKernel(kernel, args, sizes), grid)


def matmul_space(m, n, k):
    x = torch.empty(1)
    return space_of(
        matmul, lambda meta: (triton.cdiv(m, meta["ROWS"]), triton.cdiv(n, meta["COLUMNS"])), x, x, x, m, n, k
    )


def test_sizes_follow_from_what_each_constexpr_does():
    x = torch.empty(1)
    assert matmul_space(100, 20, 96).sizes == {"ROWS": (16, 32, 64, 128), "COLUMNS": (16, 32), "DEPTH": (16, 32)}
    assert space_of(unmasked, lambda meta: (24 // meta["BLOCK"],), x, x).sizes == {"BLOCK": (1, 2, 4, 8)}
    for n, width in ((3, 4), (64, 64), (128, 128), (781, 1024)):
        assert (
            space_of(row_sums, (5,), x, x, n).sizes == space_of(copied_row, (1,), x, x, n).sizes == {"WIDTH": (width,)}
        )


def test_extents_may_be_constants_or_tiny():
    @triton.jit
    def kernel(x, DEPTH: tl.constexpr, LENGTH: tl.constexpr, STEP: tl.constexpr, WIDTH: tl.constexpr):
        columns = tl.arange(0, WIDTH)
        tl.store(x + columns, 0.0, columns < LENGTH)
        for step in range(DEPTH // STEP):
            tl.store(x + step * STEP + tl.arange(0, STEP), 0.0)

    x = torch.empty(1)
    assert space_of(kernel, (1,), x, 24, 781).sizes == {"STEP": (1, 2, 4, 8), "WIDTH": (1024,)}
    assert space_of(kernel, (1,), x, 64, 64).sizes == {"STEP": (1, 2, 4, 8, 16, 32, 64), "WIDTH": (64,)}
    assert space_of(unmasked, blocks(1), x, x).sizes == space_of(increment, blocks(0), x, x, 0).sizes == {"BLOCK": (1,)}


def test_a_causal_loop_steps_through_the_rows_of_its_program():
    @triton.jit
    def kernel(x, ROWS: tl.constexpr, KEYS: tl.constexpr):
        for start in range(0, (tl.program_id(0) + 1) * ROWS, KEYS):
            keys = tl.load(x + start + tl.arange(0, KEYS))
            tl.store(x + tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.sum(keys))

    space = space_of(kernel, blocks(384, "ROWS"), torch.empty(1))
    assert (space.sizes["ROWS"][-1], space.nested) == (128, [("KEYS", "ROWS")])


def searched(space, target, cost):
    search = Search(space, get_target(target), given={})
    tried = search.starts()
    while points := search.next_points([min(tried, key=cost)]):
        tried += points
    return tried


def test_the_search_reaches_a_distant_best_without_trying_everything():
    best = {"ROWS": 128, "COLUMNS": 256, "DEPTH": 32, "num_warps": 8, "num_stages": 4}
    tried = searched(
        matmul_space(4096, 4096, 4096),
        "cuda:90",
        lambda point: sum(abs(math.log2(point[name] / best[name])) for name in best),
    )
    assert best in tried and len(tried) < 100


@pytest.mark.parametrize("target", ["cuda:90", "Ascend910B4"])
def test_no_tile_beyond_the_capacities_is_tried(target):
    tried = searched(matmul_space(4096, 4096, 4096), target, lambda point: -point["ROWS"] * point["COLUMNS"])
    largest = max(4 * point["ROWS"] * point["COLUMNS"] for point in tried)
    assert largest == max(get_target(target).capacities.values())


def test_without_configurations_the_fastest_size_is_found():
    watch = Stopwatch(lambda meta: 1 + abs(math.log2(meta["BLOCK"] / 128)))
    kernel, x, out = tle.autotune([], ["n"], **watch.options())(increment), random(1000), Output(1000)
    kernel[blocks(1000)](x, out.tensor, 1000)
    out.check(x + 1)
    assert kernel.best_config.all_kwargs() == {"BLOCK": 128}
    timed = len(watch.timed)
    kernel[blocks(1000)](x, out.tensor, 1000)
    assert len(watch.timed) == timed


def test_an_inner_tile_never_exceeds_the_outer_one():
    watch = Stopwatch(lambda meta: meta["OUTER"] / meta["INNER"] ** 2)
    kernel, x, out = tle.autotune([], {"x": "n"}, **watch.options())(two_levels), random(300), Output(300)
    kernel[blocks(300, "OUTER")](x, out.tensor, 300)
    out.check(x + 1)
    assert kernel.best_config.kwargs == {"OUTER": 512, "INNER": 512}


def test_a_derived_size_is_not_reused_where_it_would_be_wrong():
    watch = Stopwatch(lambda meta: 1 / meta.get("BLOCK", 1))
    sums, plus_one = (tle.autotune([], [], **watch.options())(kernel) for kernel in (row_sums, unmasked))
    for n in (1, 8, 20):
        x, totals, out = random((3, n), torch.int32), Output(3, torch.int32), Output((3, n), torch.int32)
        sums[(3,)](x, totals.tensor, n)
        plus_one[blocks(3 * n)](x, out.tensor)
        totals.check(x.sum(1))
        out.check(x + 1)


def test_a_size_that_cannot_be_derived_is_an_error():
    x = torch.zeros(64)
    with pytest.raises(tle.LaunchError, match=r"cannot derive BLOCK: .* no mask"):
        tle.autotune([], [])(unmasked)[(1,)](x, x)


@pytest.mark.parametrize("given", [{"STRIDE": 8}, {"TRIPS": 2}])
def test_a_forgotten_constant_is_not_tuned(given):
    @triton.jit
    def kernel(out, STRIDE: tl.constexpr, TRIPS: tl.constexpr):
        for trip in range(TRIPS):
            tl.store(out + tl.program_id(0) * STRIDE + trip, 1.0)

    with pytest.raises(tle.LaunchError, match="sizes no tile and orders no programs"):
        tle.autotune([], [])(kernel)[(2,)](torch.zeros(16), **given)


@pytest.mark.parametrize("hint", ["split_params", "tiling_params"])
def test_named_tiles_and_heuristics(hint):
    @triton.heuristics({"EVEN": lambda arguments: arguments["n"] % arguments["BLOCK"] == 0})
    @triton.jit
    def kernel(out, n, EVEN: tl.constexpr, BLOCK: tl.constexpr = 1):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + offsets, 1.0, None if EVEN else offsets < n)

    watch, out = Stopwatch(lambda meta: 1 / meta["BLOCK"]), Output(6)
    tuned = tle.autotune([], ["n"], **watch.options(hints={hint: {"x": "BLOCK"}}))(kernel)
    tuned[blocks(6)](out.tensor, 6)
    out.check(torch.ones(6))
    assert tuned.best_config.kwargs == {"BLOCK": 8}


def test_derived_candidates_join_the_given_ones_and_the_choice_is_printed(capsys):
    watch, x, out = Stopwatch(lambda meta: 1 / meta["BLOCK"]), random(8), Output(8)
    tuned = tle.autotune([Config({"BLOCK": 3})], ["n"], **watch.options(hints={"auto_gen_config": True}))(increment)
    with triton.knobs.autotuning.scope():
        triton.knobs.autotuning.print = True
        tuned[blocks(8)](x, out.tensor, 8)
    out.check(x + 1)
    assert {3, 8} <= {trial.config.kwargs["BLOCK"] for trial in tuned.trials}
    assert "'BLOCK': 8" in capsys.readouterr().out


def test_a_configuration_may_leave_num_warps_to_the_compiler():
    watch, x, out = Stopwatch(), random(8), Output(8)
    configs = [Config({"BLOCK": 4}), Config({"BLOCK": 8}, num_warps=None)]
    tle.autotune(configs, ["n"], **watch.options())(increment)[blocks(8)](x, out.tensor, 8)
    assert {(meta["BLOCK"], meta.get("num_warps")) for meta in watch.timed} == {(4, 4), (8, None)}


WRONG_FIRST = [
    Config({"BLOCK": 8, "STEP": 2}),
    Config({"BLOCK": 8}),
    Config({"BLOCK": 16}),
    Config({"BLOCK": 8, "STEP": 0}),
]


def test_a_faster_candidate_with_other_results_is_dropped(tmp_path):
    watch, x, out = Stopwatch(lambda meta: meta["BLOCK"] / meta.get("STEP", 1)), random(40), Output(40)
    kernel = tle.autotune(WRONG_FIRST, [], **watch.options(auto_prof_dir=tmp_path))(increment)
    with pytest.warns(tle.KernelWarning, match=r"dropped 1 of 4 .*'STEP': 2.* results differ"):
        kernel[blocks(40)](x, out.tensor, 40)
    out.check(x + 1)
    assert kernel.best_config is WRONG_FIRST[1]
    assert [bool(trial.dropped) for trial in kernel.trials] == [True, False, False, True]
    assert [row["milliseconds"] for row in json.loads((tmp_path / "increment.json").read_text())] == [None, 8, 16, None]

    unchecked = tle.autotune(WRONG_FIRST, [], **watch.options(check_results=False))(increment)
    unchecked[blocks(40)](x, out.tensor, 40)
    assert unchecked.best_config is WRONG_FIRST[0]


def test_a_candidate_that_skips_elements_does_not_pass_on_old_contents():
    x = random(32)
    configs = [Config({"BLOCK": size}) for size in (32, 64, 16)]
    kernel = tle.autotune(configs, [], **Stopwatch(lambda meta: meta["BLOCK"]).options())(increment)
    with pytest.warns(tle.KernelWarning, match="results differ"):
        kernel[(1,)](x, x + 1, 32)
    assert kernel.best_config is configs[0]


def test_tuning_leaves_no_trace_in_a_tensor_that_is_updated_in_place():
    x = random(100)
    expected = x + 1
    tle.autotune([], ["n"], cache_results=False)(increment)[blocks(100)](x, x, 100)
    assert torch.equal(x, expected)


def test_tritons_reset_and_pruning_work():
    @triton.jit
    def count(total, BLOCK: tl.constexpr):
        tl.atomic_add(total, BLOCK)

    configs = [Config({"BLOCK": size}) for size in (1, 2, 4)]
    pruning = {"early_config_prune": lambda configs, named, **_: configs[1:]}
    kernel = tle.autotune(configs, [], pruning, reset_to_zero=["total"], cache_results=False)(count)
    total = torch.full((1,), 99, dtype=torch.int32)
    kernel[blocks(8)](total)
    assert total.item() == 8 and [trial.config for trial in kernel.trials] == configs[1:]


def test_if_no_candidate_compiles_the_first_error_is_raised():
    x, configs = random(8), [Config({"BLOCK": size, "STEP": 0}) for size in (4, 8)]
    with pytest.raises(tle.CompileError, match="static_assert"):
        tle.autotune(configs, [])(increment)[blocks(8)](x, x, 8)


@pytest.mark.parametrize("configs", [[], [Config({"BLOCK": 2}), Config({"BLOCK": 4})]], ids=["derived", "given"])
def test_the_choice_is_kept_on_disk(configs, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    x, watches = random(4), [Stopwatch(lambda meta: 1 / meta["BLOCK"]) for _ in range(2)]
    for watch in watches:
        kernel = tle.autotune(configs, ["n"], **watch.options(cache_results=True))(increment)
        kernel[blocks(4)](x, x, 4)
        assert kernel.best_config.kwargs == {"BLOCK": 4}
    assert watches[0].timed and not watches[1].timed


def test_the_checker_is_not_timed():
    watch, x, out = Stopwatch(), random(100), Output(100)
    with tle.target("check"):
        tle.autotune([], ["n"], **watch.options())(increment)[blocks(100)](x, out.tensor, 100)
    out.check(x + 1)
    assert not watch.timed


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_on_a_terminal_only(is_terminal, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", Stream())
    x = random(4)
    tle.autotune([], [], **Stopwatch().options())(increment)[blocks(4)](x, x, 4)
    assert ("Tuning increment" in sys.stderr.getvalue()) == is_terminal


def test_max_autotune_crosses_configurations_with_options():
    configs = [Config({"BLOCK": 4, "enable_ubuf_saving": False}, num_stages=7), Config({"BLOCK": 8})]
    watch = Stopwatch(lambda meta: meta["BLOCK"] / meta["num_stages"])
    with pytest.warns(tle.KernelWarning, match="unit_flag does nothing for a vector kernel"):
        decorate = tle.max_autotune(configs, ["n"], "vector", num_stages=[1, 2], unit_flag=[True], **watch.options())
    kernel, x, out = decorate(increment), random(8), Output(8)
    kernel[blocks(8)](x, out.tensor, 8)
    out.check(x + 1)
    assert [(config.kwargs["BLOCK"], config.num_stages) for config in kernel.configs] == [
        (4, 1),
        (4, 2),
        (8, 1),
        (8, 2),
    ]
    assert kernel.best_config == Config({"BLOCK": 4, "enable_ubuf_saving": False}, num_stages=2)


def test_a_kernel_type_keeps_its_own_options():
    options = {"unit_flag": [False, True], "tile_mix_cube_loop": [1, 2]}
    assert len(tle.max_autotune([Config({"BLOCK": 4})], [], **options)(increment).configs) == 4
    with pytest.warns(tle.KernelWarning, match="tile_mix_cube_loop does nothing for a cube kernel"):
        assert len(tle.max_autotune([Config({"BLOCK": 4})], [], "cube", **options)(increment).configs) == 2


def test_mistakes_in_the_decorators_are_named():
    with pytest.raises(ValueError, match="no argument 'size'"):
        tle.autotune([], ["size"])(increment)
    with pytest.raises(TypeError, match=r"above @triton\.jit"):
        tle.autotune([], [])(increment.fn)
    with pytest.raises(ValueError, match="needs a configuration"):
        tle.max_autotune([], [])
    with pytest.raises(TypeError, match="'num_stage' is neither"):
        tle.max_autotune([Config({})], [], num_stage=[1])


@triton.jit
def staged_matmul(a, b, c, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, RING: tl.constexpr):
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros([BM, BN], tl.float32)
    for start in dsa.pipeline(0, n, BK, num_stages=RING):
        left, right = dsa.alloc([BM, BK], tl.float16, dsa.L1), dsa.alloc([BK, BN], tl.float16, dsa.L1)
        dsa.copy(a + rows * n + start + tl.arange(0, BK)[None, :], left)
        dsa.copy(b + (start + tl.arange(0, BK)[:, None]) * n + columns, right)
        total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(right), total)
    tl.store(c + rows * n + columns, total)


def square_grid(n):
    return lambda meta: (n // meta["BM"], n // meta["BN"])


@pytest.mark.parametrize(("n", "tile"), [(4096, (128, 256)), (512, (32, 64))])
def test_a_search_on_a_gpu_starts_from_tiles_that_fill_it_with_stages_that_fit(n, tile):
    half = torch.empty(1, dtype=torch.float16)
    space = space_of(staged_matmul, square_grid(n), half, half, torch.empty(1), n)
    assert (space.stages, list(space.sizes), space.has_loop) == (["RING"], ["BM", "BN", "BK"], False)
    first, *others = Search(space, get_target("cuda:90"), {}, processors=132).starts()
    assert (first["BM"], first["BN"], first["BK"], first["RING"]) == (*tile, 64, 4)
    assert len(others) == 3 and "num_stages" not in first


def test_a_search_for_the_cube_starts_from_large_tiles_and_varies_only_their_sizes():
    search = Search(matmul_space(4096, 4096, 4096), get_target("Ascend910B4"), {})
    assert search.starts() == [dict.fromkeys(("ROWS", "COLUMNS", "DEPTH"), size) for size in (128, 256)]
    assert search.stops_early


def test_a_count_of_stages_is_tuned():
    stopwatch, a, c = (
        Stopwatch(lambda meta: 4 - meta["RING"]),
        torch.ones(16, 16, dtype=torch.float16),
        Output((16, 16)),
    )
    tuned = tle.autotune([], ["n"], **stopwatch.options())(staged_matmul)
    tuned[square_grid(16)](a, a, c.tensor, 16)
    c.check(torch.full((16, 16), 16.0))
    assert tuned.best_config.kwargs["RING"] == 3
