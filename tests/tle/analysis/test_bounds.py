"""Each kind of fault beside a near twin that is proved, and what must stay undecided."""

import sys

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle_codegen.analysis
from helpers import line_of
from suite.test_constants import unrolled_tiles
from tle import dsa
from tle.analysis import Status, check_bounds


def tensor(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def only_fault(report, kernel, marker, kind="out-of-bounds"):
    (verdict,) = report.faulty
    assert (verdict.location.line, verdict.fault.kind) == (line_of(kernel, marker), kind)
    assert not report.undecided
    return verdict.fault


@triton.jit
def scale(x, out, n, SLACK: tl.constexpr, WIDE: tl.constexpr = False):
    program = tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0)
    start = program * 128
    offsets = start + tl.arange(0, 128)
    values = tl.load(x + offsets, offsets < n)
    tl.store(out + offsets, 2 * values, offsets < n + SLACK)


@pytest.mark.parametrize("n", [1000, 1_000_000_001])
def test_a_mask_that_is_off_by_one_is_caught_at_any_size(n):
    grid = (triton.cdiv(n, 128),)
    assert check_bounds(scale, grid, tensor(n), tensor(n), n, 0).all_proved
    fault = only_fault(check_bounds(scale, grid, tensor(n), tensor(n), n, 1), scale, "tl.store")
    assert (fault.program, fault.lane, fault.offset) == ((n // 128,), (n % 128,), n)


@triton.jit
def look_up(out, n):
    offsets, table = tl.arange(0, 16), tle.dsa.to_buffer(tl.zeros([12], tl.float32))
    found = tl.load(tle.dsa.local_ptr(table, (offsets,)), offsets < n, 0)
    tl.store(out + offsets, found)


def test_pointers_into_a_buffer_are_checked():
    assert check_bounds(look_up, (1,), tensor(16), 12).all_proved
    assert only_fault(check_bounds(look_up, (1,), tensor(16), 13), look_up, "local_ptr").lane == (12,)


def test_a_fault_can_be_raised():
    check_bounds(scale, (8,), tensor(1000), tensor(1000), 1000, 0).raise_if_faulty()
    with pytest.raises(
        tle.CheckError, match=r"program \[7\], element \[104\] writes offset 1000, outside `out`"
    ) as raised:
        check_bounds(scale, (8,), tensor(1000), tensor(1000), 1000, 1).raise_if_faulty()
    assert (raised.value.kind, raised.value.line) == ("out-of-bounds", line_of(scale, "tl.store"))


def test_an_empty_grid_touches_nothing_and_an_empty_tensor_holds_nothing():
    assert check_bounds(scale, (0,), tensor(0), tensor(0), 5, 0).all_proved
    assert len(check_bounds(scale, (1,), tensor(0), tensor(0), 5, 0).faulty) == 2


def test_an_offset_beyond_32_bits_overflows_and_names_the_product():
    n = 3 << 30
    arguments = (n // 128,), tensor(n), tensor(n), n, 0
    assert check_bounds(scale, *arguments, WIDE=True).all_proved
    faults = [verdict.fault for verdict in check_bounds(scale, *arguments).faulty]
    assert [fault.kind for fault in faults] == ["overflow"] * 2
    assert faults[0].program[0] >= 2**31 // 128
    assert faults[0].notes[0].location.line == line_of(scale, "program * 128")


def test_an_offset_that_wraps_back_into_the_tensor_is_still_a_fault():
    @triton.jit
    def kernel(out, stride):
        tl.store(out + tl.program_id(0) * 4 * stride, 1.0)

    assert check_bounds(kernel, (2,), tensor(2**33), 2**28).all_proved
    assert only_fault(check_bounds(kernel, (2,), tensor(2**33), 2**30), kernel, "tl.store", "overflow").offset == 0


def test_a_hash_may_wrap():
    @triton.jit
    def kernel(table, keys, MASK: tl.constexpr):
        slots = (tl.load(keys + tl.arange(0, 8)) * 1103515245 + 12345) & MASK
        tl.atomic_add(table + slots, 1.0)

    keys = tensor(8, dtype=torch.int32)
    assert check_bounds(kernel, (1,), tensor(1024), keys, 1023).all_proved
    assert len(check_bounds(kernel, (1,), tensor(1024), keys, 2047).undecided) == 1


def test_a_loop_counter_that_steps_past_the_largest_integer():
    @triton.jit
    def kernel(out, n):
        for start in range(0, n, 1024):
            tl.store(out + start, 0.0)

    assert check_bounds(kernel, (1,), tensor(2**31), 2**31 - 1024).all_proved
    only_fault(check_bounds(kernel, (1,), tensor(2**31), 2**31 - 1), kernel, "for start", "overflow")


@triton.jit
def copy_rows(x, out, rows, CLIPPED: tl.constexpr):
    per_program = tl.cdiv(rows, tl.num_programs(0))
    for row in range(tl.program_id(0) * per_program, (tl.program_id(0) + 1) * per_program, 8):
        tile = (row + tl.arange(0, 8))[:, None] * 48 + tl.arange(0, 48)[None, :]
        buffer = dsa.alloc([8, 48], tl.float32, dsa.ascend.UB)
        dsa.copy(x + tile, buffer, [rows - row, 48])
        dsa.copy(buffer, out + tile, [rows - row if CLIPPED else 8, 48])


def test_whole_tiles_copied_past_the_last_row():
    arguments = (48,), tensor(15000, 48), tensor(15000, 48), 15000
    assert check_bounds(copy_rows, *arguments, True).all_proved
    fault = only_fault(check_bounds(copy_rows, *arguments, False), copy_rows, "out + tile")
    assert (fault.program, fault.offset) == ((47,), 15000 * 48)


def test_the_gaps_of_a_view_are_not_part_of_it():
    @triton.jit
    def kernel(out, stride, WIDTH: tl.constexpr):
        tl.store(out + tl.arange(0, 3)[:, None] * stride + tl.arange(0, WIDTH)[None, :], 0.0)

    view = tensor(4, 16)[:, :10]
    assert check_bounds(kernel, (1,), view, 16, 10).all_proved
    assert only_fault(check_bounds(kernel, (1,), view, 16, 11), kernel, "tl.store").lane[1] == 10


def test_a_pointer_cast_to_a_wider_type_is_checked_in_bytes():
    @triton.jit
    def kernel(data, START: tl.constexpr):
        tl.store((data + START).to(tl.pointer_type(tl.int32)) + tl.arange(0, 4), 0)

    assert check_bounds(kernel, (1,), tensor(20, dtype=torch.int8), 4).all_proved
    assert only_fault(check_bounds(kernel, (1,), tensor(19, dtype=torch.int8), 4), kernel, "tl.store").lane == (3,)


def test_a_block_pointer_needs_its_boundary_check():
    @triton.jit
    def kernel(x, out, m, CHECKED: tl.constexpr):
        block = tl.make_block_ptr(x, (m, 16), (16, 1), (0, 0), (8, 16), (1, 0))
        for _ in range(tl.cdiv(m, 8)):
            tl.store(out, tl.sum(tl.load(block, boundary_check=CHECKED)))
            block = tl.advance(block, (8, 0))

    assert check_bounds(kernel, (1,), tensor(20, 16), tensor(1), 20, (0,)).all_proved
    fault = only_fault(check_bounds(kernel, (1,), tensor(20, 16), tensor(1), 20, (1,)), kernel, "tl.load")
    assert (fault.trips, fault.lane) == ((2,), (4, 0))


def test_a_while_loop_with_a_counter_is_as_good_as_a_for_loop():
    @triton.jit
    def kernel(out, n, PAST: tl.constexpr):
        index = tl.program_id(0)
        while index < n + PAST:
            tl.store(out + index, 0.0)
            index += tl.num_programs(0)

    assert check_bounds(kernel, (7,), tensor(100), 100, 0).all_proved
    fault = only_fault(check_bounds(kernel, (7,), tensor(100), 100, 1), kernel, "tl.store")
    assert (fault.program, fault.trips) == ((2,), (14,))


def test_a_view_at_a_run_time_offset_must_fit_its_buffer():
    @triton.jit
    def kernel(x, n, SLOTS: tl.constexpr):
        ring = dsa.alloc([2, 16], tl.float32, dsa.ascend.UB)
        slot = 0
        for _ in range(n):
            view = dsa.subview(ring, [slot, 0], [1, 16], [1, 1])
            dsa.copy(x + tl.arange(0, 16)[None, :], view)
            slot = (slot + 1) % SLOTS

    assert check_bounds(kernel, (1,), tensor(16), 9, 2).all_proved
    assert only_fault(check_bounds(kernel, (1,), tensor(16), 9, 3), kernel, "subview").trips[0] % 3 == 2


@triton.jit
def gather(table, indices, out, rows, count, GUARD: tl.constexpr):
    for start in range(0, count, 4):
        index = tl.load(indices + start + tl.arange(0, 4), start + tl.arange(0, 4) < count, other=-1)[:, None]
        if GUARD == "unsigned":
            valid = index.to(tl.uint32) < rows.to(tl.uint32)
        elif GUARD == "both":
            valid = (index >= 0) & (index < rows)
        elif GUARD == "below":
            valid = index >= 0
        else:
            valid = index < rows
        tl.store(out, tl.sum(tl.load(table + index * 64 + tl.arange(0, 64)[None, :], valid)))


@pytest.mark.parametrize(
    ("guard", "status"),
    [("unsigned", Status.PROVED), ("both", Status.PROVED), ("below", Status.UNDECIDED), ("above", Status.FAULTY)],
)
def test_a_gather_is_faulty_only_if_it_is_so_for_all_data(guard, status):
    report = check_bounds(gather, (1,), tensor(500, 64), tensor(10, dtype=torch.int32), tensor(1), 500, 10, guard)
    (verdict,) = (verdict for verdict in report.verdicts if verdict.subject.base == "table")
    assert verdict.status is status
    if status is Status.UNDECIDED:
        assert f"a loaded value (line {line_of(gather, 'indices +')})" in verdict.message


def test_a_fault_behind_a_loaded_condition_is_undecided():
    @triton.jit
    def kernel(flag, out):
        if tl.load(flag) > 0:
            tl.store(out + 100, 0.0)

    report = check_bounds(kernel, (1,), tensor(1), tensor(10))
    assert [verdict.status for verdict in report.verdicts] == [Status.PROVED, Status.UNDECIDED]


def test_what_the_graph_refuses_is_undecided():
    @triton.jit
    def kernel(addresses):
        tl.store(tl.load(addresses).to(tl.pointer_type(tl.float32)), 0.0)

    (verdict,) = check_bounds(kernel, (1,), tensor(1, dtype=torch.int64)).undecided
    assert verdict.subject.kind == "indirect-address"


def test_a_question_too_hard_for_the_solver_is_undecided():
    @triton.jit
    def kernel(out):
        x, y, z = (
            tl.program_id(0).to(tl.int64) + 1,
            tl.program_id(1).to(tl.int64) + 1,
            tl.program_id(2).to(tl.int64) + 1,
        )
        tl.store(out + 1, 0.0, x * x * x + y * y * y == z * z * z)

    (verdict,) = check_bounds(kernel, (60000,) * 3, tensor(1), solver_timeout=0.2).undecided
    assert "no answer in 0.2 s" in verdict.message


def test_a_graph_can_be_checked_against_numbers_of_elements():
    graph = tle.compile(scale, torch.float32, torch.float32, 1000, 0, target="check").accesses
    assert check_bounds(graph, (8,), 1000, 1000, n=1000).all_proved
    assert [verdict.subject.base for verdict in check_bounds(graph, (8,), 999, 1000, n=1000).faulty] == ["x"]
    with pytest.raises(TypeError, match="no value was given for n"):
        check_bounds(graph, (8,), 1000, 1000)
    with pytest.raises(TypeError, match="takes x, out, n"):
        check_bounds(graph, (8,), 1000, 1000, 1000, SLACK=0)


def test_without_z3_the_error_gives_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    monkeypatch.delitem(sys.modules, "tle_codegen.analysis.solver", raising=False)
    monkeypatch.delattr(tle_codegen.analysis, "solver", raising=False)
    with pytest.raises(tle.SetupError, match="pip install z3-solver"):
        check_bounds(scale, (1,), tensor(8), tensor(8), 8, 0)


def test_a_constant_extent_that_is_unrolled_away_is_proved():
    report = tle.analysis.check_bounds(unrolled_tiles, (1,), torch.zeros(1), torch.zeros(1), 1)
    assert {verdict.status for verdict in report.verdicts} == {tle.analysis.Status.PROVED}


@triton.jit
def folded(x, n):
    values, index = tl.load(x + tl.arange(0, 8)), 6
    if n > 4:
        tl.store(x, dsa.extract_element(values, [index + 2]))


def test_an_offset_that_folds_to_a_constant_is_still_checked():
    x = torch.zeros(8)
    assert tle.analysis.check_bounds(folded, (1,), x, 3).all_proved
    (verdict,) = tle.analysis.check_bounds(folded, (1,), x, 5).faulty
    with tle.target("check"), pytest.raises(tle.CheckError, match="out-of-bounds") as raised:
        folded[(1,)](x, 5)
    assert verdict.location.line == raised.value.line == line_of(folded, "extract_element")
