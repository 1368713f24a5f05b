"""The shared-memory path, without a GPU: what it claims, and where it waits."""

import cProfile
import itertools
import pstats
import re
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tensor_cores as kernels
import tle
import tle.dsa.ascend as dsa
from generated.sass import innermost_loops, sass_of
from gpu import box_kernels
from gpu.interpreted import context_for, lowered
from helpers import kernel_from, line_of
from operators import plans_for
from suite.test_regressions import rings_of_many_sizes
from tle.ops import _attend, _plans, _reference
from tle.runtime.dispatcher import Dispatcher
from tle.runtime.launch import observe_launches
from tle_codegen.gpu.context import WITHOUT_TMA
from tle_codegen.gpu.hopper.layouts import Layout, Tiling
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.schedule import waits
from tle_codegen.target import OVERLAPPING, get_target

F16, F32, I32 = (torch.empty(16, dtype=dtype) for dtype in (torch.float16, torch.float32, torch.int32))
EVENTS = {
    r"bulk\.tensor\S*complete_tx": "load",
    r"bulk\.tensor\S*bulk_group": "store",
    r"cp\.async\.bulk\.wait_group(\S*) (\d+)": r"stores\1<=\2",
    r"cp\.async\.c[ag]": "copy",
    r"cp\.async\.wait_group (\d+)": r"copies<=\1",
    r"wgmma\.mma_async": "dot",
    r"wgmma\.wait_group\S* (\d+)": r"dots<=\1",
    r"st(matrix|\.shared)": "write",
    r"ld(matrix|\.shared)": "read",
    r"fence\.proxy": "fence",
    r"try_wait": "wait",
    r"mbarrier\.arrive": "signal",
    r"vote\.sync": "rescale",
}


class Lowered:
    def __init__(self, kernel, *args, num_warps=None, tma=False, schedule=True, **kwargs):
        self.context = context_for("cuda:90", num_warps=num_warps, schedule=schedule, **{WITHOUT_TMA: not tma})
        self.function = lowered(Dispatcher.of(kernel, "cuda:90").source(args, kwargs).function, self.context)
        self.buffers = {buffer.name: buffer for buffer in self.context.buffers}
        self.remarks = " ".join(remark.message for remark in self.context.remarks)
        self.loops = [events(op) for op in self.function.walk() if op.name == "scf.for"]


def events(root):
    """What an op does to shared memory, in order and without repeats."""

    def name(op):
        code = op.attrs.get("asm") or op.attrs.get("asm_string") or ""
        found = (match.expand(name) for pattern, name in EVENTS.items() if (match := re.search(pattern, code)))
        return "barrier" if op.name == "tt.barrier" else next(found, None)

    return " ".join(name for name, _ in itertools.groupby(filter(None, map(name, root.walk()))))


# Addresses and layouts


@pytest.mark.parametrize(("shape", "size", "swizzle"), [((2, 16, 192), 2, 128), ((8, 24), 4, 32), ((5, 64), 2, 0)])
def test_every_element_of_a_buffer_has_a_place_of_its_own(shape, size, swizzle):
    storage, indices = Storage(shape, size), list(itertools.product(*map(range, shape)))
    assert storage.swizzle == swizzle
    assert sorted(map(storage.offset, indices)) == list(range(0, storage.bytes, size))
    for start, step in zip(indices[::7], indices[::11]):
        short, distance = storage.split(step)
        whole, part = ([at + by for at, by in zip(start, move)] for move in (step, short))
        assert storage.offset(whole) == storage.offset(part) + distance


@pytest.mark.parametrize(
    "layout", [Layout.rows((48, 576), 128, 8, 64), Layout.rows((5,), 256, 1, 8), Tiling(2, 2).layout((256, 64))]
)
def test_a_layout_reaches_every_element(layout):
    everything = Layout(layout.shape, layout.registers + layout.threads, ())
    assert set(everything.offsets) == set(itertools.product(*map(range, layout.shape)))


# Waits and barriers


@pytest.mark.parametrize("stages", [2, 4])
def test_a_pipelined_matmul_keeps_copies_and_one_dot_running(stages):
    lowered = Lowered(kernels.matmul, F16, F16, F32, 5, 64, 64, 32, stages)
    assert lowered.loops == [f"copies<={stages - 2} barrier fence dot dots<=1 barrier copy"]
    assert [(buffer.placement, buffer.copies) for buffer in lowered.buffers.values()] == [("shared", stages)] * 2


def test_a_dot_whose_buffer_the_next_iteration_refills_ends_in_its_own():
    (loop,) = Lowered(kernels.matmul, F16, F16, F32, 5, 64, 64, 32, 1).loops
    assert loop.endswith("dot dots<=0")


def test_tma_needs_neither_a_barrier_nor_a_fence_before_a_dot():
    lowered = Lowered(kernels.matmul, F16, F16, F16, 5, 64, 64, 32, 3, tma=True)
    assert lowered.loops == ["wait dot dots<=1 barrier wait load signal"]
    assert events(lowered.function).endswith("write barrier fence store stores.read<=0")
    assert lowered.context.arena_bytes // 1024 == 3 * 2 * 4, "the stored tile reuses a ring"
    assert set(Lowered(kernels.roles, F16, F16, F32, 5, 3, tma=True).loops) == {
        "wait load signal",
        "wait dot dots<=0 signal",
    }


def test_a_dot_that_reads_registers_ends_within_its_iteration():
    (loop,) = Lowered(kernels.matmul, F16, F16, F32, 5, 64, 64, 32, 3, A_IN_L1=False).loops
    assert loop.endswith("dots<=0")


def test_tiles_of_16_rows_are_multiplied_in_place_as_their_transposes():
    lowered = Lowered(box_kernels.narrow_attention, F16, F16, F32, 200, 16)
    assert [(each.placement, each.copies) for each in lowered.buffers.values()] == [
        ("shared", 1),
        ("shared", 2),
        ("shared", 1),
    ]
    assert not lowered.function.contains("tt.dot")


def test_the_slots_of_a_ring_written_by_hand_are_told_apart():
    (loop,) = Lowered(kernels.ring_by_hand, F16, F16, F32, 5).loops
    assert loop == "dots<=0 barrier copy copies<=1 barrier fence dot"


def test_rings_that_seldom_line_up_are_not_followed_round():
    follow = waits._Synchroniser._follow
    with mock.patch.object(waits._Synchroniser, "_follow", autospec=True, side_effect=follow) as followed:
        lowered = Lowered(rings_of_many_sizes, F16, F16, F32, 30)
    assert followed.call_count < 10
    assert lowered.loops == [" ".join(["copies<=0 barrier copy"] * 4)]


def test_a_buffer_is_read_in_place_only_while_it_is_unchanged():
    steps = events(Lowered(kernels.overwritten, F16, F16, F32).function)
    assert steps.startswith("copy copies<=1 barrier read barrier copy ")
    assert "dots<=0 barrier write barrier fence dot" in steps


def test_gathered_rows_are_fetched_during_the_first_dot_and_a_rescale_can_be_skipped():
    lowered = Lowered(kernels.gathered, F16, F16, I32, F32, 200, 576, 512, 2, schedule=False)
    assert lowered.loops == ["copies<=0 barrier fence dot copy dots<=0 rescale write barrier fence dot dots<=0"]
    assert lowered.buffers["keys"].reason == "filled by cp.async, read in place by wgmma"


def test_roles_need_no_barriers_and_a_release_waits_only_for_the_dot_on_its_slot():
    assert set(Lowered(kernels.roles, F16, F16, F32, 5, 3).loops) == {
        "wait copy signal",
        "wait fence dot dots<=0 signal",
    }
    assert "wait fence dot dots<=1 signal" in Lowered(kernels.late_release, F16, F16, F32, I32, 5).loops


@triton.jit
def resident_operand(a, b, c, steps, IS_OWN: tl.constexpr):
    offsets, left = tl.arange(0, 64), dsa.alloc([64, 64], tl.float16, dsa.L1)
    ring = tle.pipe(capacity=2, b=dsa.alloc([2, 64, 64], tl.float16, dsa.L1))
    gathered = kernels.tile(a, offsets * offsets % 64, offsets, 64)
    if not IS_OWN:
        dsa.copy(gathered, left)
    with tle.scope(role="producer"):
        for step in range(steps):
            dsa.copy(kernels.tile(b, step * 64 + offsets, offsets, 64), ring.writer().acquire(step).b)
            ring.writer().commit(step)
    with tle.scope(role="consumer"):
        if IS_OWN:
            dsa.copy(gathered, left)
        total = tl.zeros([64, 64], tl.float32)
        for step in range(steps):
            total = tl.dot(dsa.to_tensor(left), dsa.to_tensor(ring.reader().wait(step).slot.b), total)
            ring.reader().release(step)
        tl.store(kernels.tile(c, offsets, offsets, 64), total)


@pytest.mark.parametrize("is_own", [False, True])
def test_an_operand_that_is_copied_once_costs_the_loop_no_fence_and_no_arrivals(is_own):
    lowered = Lowered(resident_operand, F16, F16, F32, 5, is_own, tma=True)
    assert "wait dot dots<=0 signal" in lowered.loops
    assert "fence wait dot" in events(lowered.function)
    assert not any("cp.async.mbarrier" in op.attrs.get("asm_string", "") for op in lowered.function.walk())


@pytest.mark.parametrize(("uses_tma", "writers"), [(True, 4), (False, 128)])
def test_one_lane_arrives_for_its_warp_unless_the_threads_have_copies_to_wait_for(uses_tma, writers):
    source = Dispatcher.of(kernels.roles, "cuda:90").source([F16, F16, F32, 5, 3], {})
    ptx = get_target("cuda:90").compile(source, {WITHOUT_TMA: not uses_tma}).asm["ptx"]
    filled, _, _, free = map(int, re.findall(r"mbarrier\.init\S+ \S+ (\d+);", ptx)[:4])
    assert (filled, free) == (writers, 8)
    assert "@chosen mbarrier.arrive" in ptx and ("cp.async.mbarrier.arrive" in ptx) != uses_tma


@pytest.mark.parametrize("setting", ["1", "0"])
def test_the_watchdog_can_be_switched_off(monkeypatch, setting):
    monkeypatch.setenv("TLE_WATCHDOG", setting)
    compiled = tle.compile(triton.jit(kernels.roles.fn), F16, F16, F32, 5, 3, target="cuda:90")
    assert "mbarrier.try_wait" in compiled.asm["ptx"]
    assert ("%globaltimer" in compiled.asm["ptx"]) == ("trap;" in compiled.asm["ptx"]) == (setting == "1")


@pytest.mark.parametrize("space", ["UB", "L1"])
def test_the_work_of_lowering_does_not_double_with_each_level_of_loops(tmp_path, space):
    def calls(depth):
        lines = [
            "@triton.jit\ndef kernel(x, out, n):",
            "    cells = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]",
            f"    ring, total = dsa.alloc([2, 64, 64], tl.float16, dsa.{space}), tl.zeros([64, 64], tl.float32)",
        ]
        for level in range(1, depth + 1):
            body = (
                f"tile = dsa.subview(ring, ({f'i{level} % 2' if space == 'L1' else 0}, 0, 0), (64, 64))",
                f"dsa.copy(x + i{level} * 4096 + cells, tile)",
                "total = tl.dot(dsa.to_tensor(tile), dsa.to_tensor(tile), total)",
                "tl.store(out + cells, total)",
            )
            lines += ["    " * level + f"for i{level} in range(n):", *("    " * (level + 1) + line for line in body)]
        source = Dispatcher.of(kernel_from("\n".join(lines), tmp_path), "cuda:90").source((F16, F32, 5), {})
        function = source.function  # Triton 3.6's own code generator does double.
        with cProfile.Profile() as profile:
            lowered(function, context_for("cuda:90", **{WITHOUT_TMA: True}))
        return pstats.Stats(profile).total_calls

    assert calls(8) < 10 * calls(4)


# What is left to the general path, and why


@pytest.mark.falls_back(match="not multi-buffered")
def test_a_tail_that_outlives_its_iteration_is_not_multi_buffered():
    lowered = Lowered(kernels.leftovers, F16, F16, F32, I32, 5, False)
    assert lowered.buffers["right"].copies == 1
    assert "`right` is not multi-buffered" in lowered.remarks


@pytest.mark.parametrize(
    ("length", "strides", "copies"),
    [
        (144, ((144, 1), (64, 1)), 2),
        (144, ((1, 96), (1, 144)), 2),
        pytest.param(77, ((77, 1), (64, 1)), 1, marks=pytest.mark.falls_back(match="is synchronous")),
    ],
)
def test_a_copy_is_asynchronous_if_its_rows_or_its_columns_are_aligned(length, strides, copies):
    lowered = Lowered(kernels.strided, F16, F16, F32, length, *strides)
    assert lowered.buffers["left"].copies == copies
    assert ("this copy is synchronous" in lowered.remarks) == (copies == 1)


@pytest.mark.parametrize(
    ("dtype", "other"), [(torch.float8_e4m3fn, 0.0), (torch.float8_e5m2, 0), (torch.int8, 0.0), (torch.int8, 1)]
)
def test_a_copy_that_fills_with_zeros_of_any_type_is_asynchronous(dtype, other):
    lowered = Lowered(kernels.packed_rows, torch.empty(16, dtype=dtype), I32, F32, other, None)
    assert ("`other` is not zero" in lowered.remarks) == bool(other)
    assert ("copy" in events(lowered.function)) != bool(other)


def test_a_launch_tests_the_strides_that_its_tensor_maps_are_made_from():
    context = Lowered(box_kernels.masked_matmul, F16, F16, F16, 99, 99, 176, 80, 64, 64, 32, tma=True).context
    assert [(each.box, each.swizzle) for each in context.tensor_maps] == [((64, 32), 64), ((64, 64), 128)]
    for k, is_allowed in [(176, True), (0, True), (-16, False)]:
        tests = (formula.evaluate({5: k, 6: 80}) in allowed for _, formula, allowed in context.requirements)
        assert all(tests) == is_allowed


def test_tma_is_kept_from_a_tensor_that_the_kernel_writes():
    context = context_for("cuda:90", **{OVERLAPPING: ((0, 2),)})
    lowered(Dispatcher.of(kernels.overwritten, "cuda:90").source((F16, F16, F32), {}).function, context)
    assert context.buffers[0].reason.startswith("filled by cp.async")
    assert context.buffers[1].reason.startswith("filled by TMA")


@pytest.mark.parametrize("type", [tl.bfloat16, tl.float32])
def test_a_pointer_cast_keeps_the_alignment_of_packed_rows(type):
    lowered = Lowered(kernels.packed_rows, torch.empty(16, dtype=torch.uint8), I32, F32, 0, type)
    codes = [op.attrs.get("asm_string", "") for op in lowered.function.walk()]
    assert {code.split(", ")[2] for code in codes if "shared.global" in code} == {"16"}


@pytest.mark.parametrize(
    ("sem", "copies"), [("relaxed", 3), pytest.param("acq_rel", 1, marks=pytest.mark.falls_back(match="an atomic"))]
)
def test_a_loop_is_pipelined_past_relaxed_atomics(sem, copies):
    lowered = Lowered(kernels.scattered, F16, F16, F32, 5, sem)
    assert lowered.buffers["right"].copies == copies
    assert ("copies<=0" in lowered.loops[0]) == (copies == 1)


@pytest.mark.parametrize("sem", ["relaxed", pytest.param("acq_rel", marks=pytest.mark.falls_back(match="an atomic"))])
def test_relaxed_additions_of_a_product_leave_its_registers_as_vectors(sem):
    function = Lowered(kernels.scattered, F16, F16, F32, 5, sem).function
    vectors = [op for op in function.walk() if re.search(r"red\S+\.v4\.f32", op.attrs.get("asm_string", ""))]
    assert (len(vectors), function.contains("tt.atomic_rmw")) == ((8, False) if sem == "relaxed" else (0, True))


@pytest.mark.falls_back(match="only 4 of")
def test_stages_are_dropped_until_they_fit():
    lowered = Lowered(kernels.matmul, F16, F16, F32, 5, 128, 256, 64, 8)
    assert lowered.buffers["left"].copies == 4
    assert "only 4 of the loop's 8 stages" in lowered.remarks


@pytest.mark.parametrize(
    ("tensor", "sizes", "warps", "reason"),
    [
        (F16, (16, 32, 32), 4, "needs a result of 64m x 16n"),
        (F16, (64, 64, 32), 2, "multiple of 4"),
        (F32, (64, 64, 32), 4, "only with the depth along a buffer's rows"),
        (F16, (128, 128, 512), 4, "262,144 bytes of shared memory"),
    ],
)
@pytest.mark.falls_back(match="held in registers")
def test_a_declined_buffer_says_why(tensor, sizes, warps, reason):
    right = Lowered(kernels.matmul, tensor, tensor, F32, 5, *sizes, 2, num_warps=warps).buffers["right"]
    assert right.placement == "registers"
    assert reason in right.reason


@triton.jit
def unacquired(out, steps):
    done = tle.pipe(capacity=1)
    with tle.scope(role="first"):
        for step in range(steps):
            done.writer().commit(step)  # here
    with tle.scope(role="second"):
        done.reader().wait(steps - 1)
        tl.store(out, 1.0)


@pytest.mark.falls_back(match="roles are serialised")
def test_roles_are_serialised_where_barriers_cannot_serve():
    (remark,) = Lowered(unacquired, F32, 5).context.remarks
    assert "without waiting for them" in remark.message
    assert remark.location.line == line_of(unacquired, "# here")
    crowded = Lowered(kernels.roles, F16, F16, F32, 5, 2, num_warps=16)
    assert "3 roles of 1536 threads in all are too many" in crowded.remarks
    assert not crowded.function.contains("ttg.warp_specialize")


@triton.jit
def entangled(x, out, EVENT: tl.constexpr):
    """Both roles take a loaded tensor from the code before them, or else an event joins them."""
    places = tl.arange(0, 128)
    before = tl.load(x + places)
    tl.store(x + places, 0.0)
    with tle.scope(role="first"):
        tl.store(out + places, before)
        if EVENT:
            tle.dsa.ascend.sync_block_set("cube", "vector", 0)
    with tle.scope(role="second"):
        if EVENT:
            tle.dsa.ascend.sync_block_wait("cube", "vector", 0)
        tl.store(out + 128 + places, 1.0 if EVENT else before)


@triton.jit
def restarted(x, out, steps):
    for step in range(steps):
        with tle.scope(role="first"):
            tl.store(out, step)
        with tle.scope(role="second"):
            tl.store(out + 1, step)
        tl.store(x + step, tl.load(out) + tl.load(out + 1))


@pytest.mark.falls_back(match="roles are serialised")
def test_events_shared_tensors_and_loops_serialise_roles():
    assert "and not events" in Lowered(entangled, F32, F32, True).remarks
    assert "exchange tensors" in Lowered(entangled, F32, F32, False).remarks
    assert "started in a loop" in Lowered(restarted, F32, F32, 5).remarks


# Through Triton


def test_a_loaded_left_operand_is_converted_to_the_layout_of_the_dot():
    compiled = tle.compile(kernels.matmul, F16, F16, F32, 5, 64, 64, 32, 2, A_IN_L1=False, target="cuda:90")
    assert "wgmma.mma_async" in compiled.asm["ptx"]
    assert re.search(r"convert_layout .* tensor<64x32xf16, #blocked\d*> ->", compiled.asm["ttgir"])


@triton.jit
def nearly_full(x, out, steps, SLOTS: tl.constexpr, STAGES: tl.constexpr, IN_LOOP: tl.constexpr):
    rows, columns = tl.arange(0, 128), tl.arange(0, 128)
    total = tl.zeros([128, 128], tl.float16)
    for step in dsa.pipeline(steps, num_stages=STAGES):
        buffer = dsa.alloc([SLOTS, 128, 128], tl.float16, dsa.L1)
        view = dsa.subview(buffer, (0, 0, 0), (128, 128))
        dsa.copy(kernels.tile(x + step * 16384, rows, columns, 128), view)
        total += dsa.to_tensor(view)
        if IN_LOOP:
            tl.store(kernels.tile(out + step * 16384, rows, columns, 128), tl.trans(total))  # here
    if not IN_LOOP:
        tl.store(kernels.tile(out, rows, columns, 128), tl.trans(total))


def test_the_scratch_of_an_epilogue_reuses_the_buffers():
    compiled = tle.compile(nearly_full, F16, F16, 5, 1, 7, False, target="cuda:90")
    assert "ttg.convert_layout" in compiled.asm["ttgir"].partition("local_dealloc")[2]
    assert compiled.memory["shared"] // 1024 == 7 * 32


@pytest.mark.falls_back(match="only 6 of the loop's 7 stages")
def test_a_stage_makes_room_for_scratch():
    (buffer,) = tle.compile(nearly_full, F16, F16, 5, 1, 7, True, target="cuda:90").buffers
    assert (buffer.placement, buffer.copies) == ("shared", 6)


@pytest.mark.falls_back(match="held in registers")
def test_a_kernel_whose_scratch_does_not_fit_beside_its_buffers_takes_the_general_path():
    (buffer,) = tle.compile(nearly_full, F16, F16, 5, 7, 1, True, target="cuda:90").buffers
    assert re.search(
        rf"needs 262,\d+ bytes of shared .* scratch for line {line_of(nearly_full, '# here')}", buffer.reason
    )


def test_the_error_gives_what_the_form_in_shared_memory_needed():
    with pytest.raises(tle.CapacityError, match=r"needs 294,\d+ bytes of shared memory") as raised:
        tle.compile(nearly_full, F16, F16, 5, 9, 1, True, target="cuda:90")
    assert [(note.message, note.location.line) for note in raised.value.notes] == [
        ("buffer holds 294,912 bytes", line_of(nearly_full, "dsa.alloc"))
    ]


def test_two_loops_and_an_epilogue_share_their_memory():
    lowered = Lowered(kernels.two_sweeps, F16, F16, F32, 5, 2)
    assert [buffer.copies for buffer in lowered.context.buffers] == [3, 3, 3, 3, 1]
    assert lowered.context.arena_bytes // 1024 == 3 * 2 * 8


@pytest.mark.parametrize("buffers", [False, True])
@pytest.mark.parametrize("from_host", [False, True])
def test_descriptors_keep_tma(from_host, buffers):
    tensors = [torch.empty(shape, dtype=torch.float16) for shape in ((150, 200), (1, 72, 200), (150, 72))]
    if from_host:
        tensors = map(TensorDescriptor.from_tensor, tensors, ([128, 64], [1, 64, 64], [128, 64]))
    compiled = tle.compile(box_kernels.described_matmul, *tensors, 150, 72, 200, 0, buffers, target="cuda:90")
    assert {"shared", "global"} == set(re.findall(r"cp\.async\.bulk\.tensor\.\dd\.(\w+)", compiled.asm["ptx"]))
    assert "ld.global" not in compiled.asm["ptx"]
    assert ("tt.descriptor_load" in compiled.asm["ttir"]) != buffers


def test_triton_gives_roles_to_a_loop_over_descriptors():
    compiled = tle.compile(box_kernels.specialised_matmul, F16, F16, F16, 256, target="cuda:90")
    assert "setmaxnreg" in compiled.asm["ptx"]


def test_spills_and_the_warnings_of_the_assembler_are_remarks():
    compiled = tle.compile(kernels.gathered, F16, F16, I32, F32, 200, 128, 128, 2, target="cuda:90", maxnreg=96)
    resources, warning = map(str, compiled.remarks[-2:])
    assert re.search(r"tensor_cores.py:\d+: a thread has 96 registers; it spills \d+ bytes", resources)
    assert "ptxas warns" in warning and "serialized" in warning


@pytest.mark.parametrize(
    ("given", "options", "copies"), [(None, {}, 2), (None, {"num_stages": 4}, 4), (3, {"num_stages": 4}, 3)]
)
def test_a_pipeline_takes_the_stages_of_the_launch_unless_it_has_its_own(given, options, copies):
    assert Lowered(kernels.matmul, F16, F16, F32, 5, 64, 64, 32, given, **options).buffers["left"].copies == copies


@pytest.fixture
def specialised(monkeypatch):
    """The operators choose the kernel that they run on Hopper, for a device with two multiprocessors."""
    monkeypatch.setattr(_attend, "plan_on", lambda device, problem: _plans.plan_for("cuda:90", 2, problem))


@pytest.mark.parametrize(("target", "heads", "topk", "width"), [("check", 70, 150, 192), ("cpu", 64, 300, 128)])
def test_the_specialised_kernel_is_right_and_free_of_races_on_the_host(specialised, target, heads, topk, width):
    q, kv = torch.randn(3, heads, width).bfloat16(), torch.randn(100, 1, width).bfloat16()
    indices, lengths = torch.randint(-10, 100, (3, 1, topk), dtype=torch.int32), torch.tensor([topk, 0, 70]).int()
    with tle.target(target):
        results = tle.ops.sparse_mla(q, kv, indices, 0.5, 128, topk_length=lengths)
    for result, expected in zip(results, _reference.sparse_mla(q, kv, indices, 0.5, 128, topk_length=lengths)):
        torch.testing.assert_close(result.double(), expected, rtol=2e-2, atol=2e-2)


def test_rows_that_cannot_be_copied_as_vectors_get_the_portable_kernel(specialised):
    q, kv = torch.empty(1, 64, 129, dtype=torch.bfloat16)[..., 1:], torch.empty(8, 1, 128, dtype=torch.bfloat16)
    launched = []
    with tle.target("check"), observe_launches(lambda launch: launched.append(launch.kernel.__name__)):
        tle.ops.sparse_mla(q, kv, torch.empty(1, 1, 8, dtype=torch.int32), 0.5, 128)
    assert launched == ["sparse_attention"]


def test_the_specialised_kernel_assembles_cleanly(specialised):
    compiled = []

    def compile_instead(launch):
        compiled.append(tle.compile(launch.kernel, *launch.args, target="cuda:90", **launch.kwargs))
        return False

    q, kv = torch.empty(16, 128, 576, dtype=torch.bfloat16), torch.empty(64, 1, 576, dtype=torch.bfloat16)
    with tle.target("check"), observe_launches(compile_instead):
        tle.ops.sparse_mla(q, kv, torch.empty(16, 1, 256, dtype=torch.int32), 0.5)
    (kernel,) = compiled
    resources, *warnings = kernel.remarks
    # The assembler of older Tritons adds a wait before the rescale of one role.
    assert len(warnings) <= (not triton.__version__.startswith("3.9"))
    assert all("warpgroup.wait is injected" in warning.message for warning in warnings)
    assert resources.message.startswith("a thread has 168 registers before the roles share them out")
    assert {buffer.placement for buffer in kernel.buffers} == {"shared"}
    sass = sass_of(kernel)
    assert "USETMAXREG" in sass
    loops = innermost_loops(sass, "HGMMA|LDGSTS")
    assert len(loops) == 3, "each role has a loop over the keys"
    assert not any(re.search(r"\b(STL|LDL)\b", loop) for loop in loops), "it spills for each block"
    assert sass.count("WARPGROUP.DEPBAR") < sass.count("HGMMA") // 4, "its dots are serialised"
    assert not re.search(r"desc\[UR\d*[13579]\]", sass), "a copy with a cache policy is an illegal instruction"


def test_the_backward_pass_is_one_kernel_that_assembles_cleanly():
    compiled = []

    def compile_instead(launch):
        if "gradients" in launch.kernel.__name__:
            compiled.append(tle.compile(launch.kernel, *launch.args, target="cuda:90", **launch.kwargs))
        return False

    q, kv = (torch.empty(16, heads, 576, dtype=torch.bfloat16, requires_grad=True) for heads in (128, 1))
    with plans_for("cuda:90"), tle.target("check"), observe_launches(compile_instead):
        tle.ops.sparse_mla(q, kv, torch.empty(16, 1, 256, dtype=torch.int32), 0.5)[0].sum().backward()
    (kernel,) = compiled
    assert len(kernel.remarks) == 1, "the assembler warns"
    assert {buffer.placement for buffer in kernel.buffers} == {"shared"}
    assert kernel.asm["ptx"].count(".v4.f32") == 64 * 576 // (128 * 4)
