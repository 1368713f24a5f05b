"""The graph names exactly the elements that a run touches."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of
from tle import dsa
from tle.analysis import check_bounds, terms
from tle_codegen.analysis.lifetimes import buffer_lifetimes

SIZE, GRID, N = 600, 3, 5


def graph_of(kernel, *args):
    return tle.compile(kernel, *args, target="check").accesses


def points(graph, loops, point):
    if not loops:
        yield point
        return
    loop = graph.loops[loops[0]]
    for trip in range(terms.evaluate(loop.count, point)):
        yield from points(graph, loops[1:], point | {loop.trip: trip})


def predicted_counts(graph):
    counts = torch.zeros(SIZE, dtype=torch.int32)
    for access, program in itertools.product(graph.accesses, range(GRID)):
        launch = {terms.Param("n"): N, terms.NumPrograms(0): GRID, terms.ProgramId(0): program}
        for point in points(graph, access.loops, launch):
            offset, active = (
                terms.substitute(term, point) for term in (access.offset, terms.all_of(*access.path, access.mask))
            )
            for index in itertools.product(*map(range, access.shape)):
                lanes = {terms.Lane(axis): position for axis, position in enumerate(index)}
                if terms.evaluate(active, lanes):
                    counts[terms.evaluate(offset, lanes)] += 1
    return counts


@triton.jit
def nested_loops(out, n):
    pointers = out + tl.program_id(0) * 150 + tl.arange(0, 3)
    for row in range(n):
        for _ in range(0, n, 2):
            tl.atomic_add(pointers, 1, tl.arange(0, 3) <= row)
            pointers += 4
        pointers -= 1
    tl.atomic_add(pointers, 1)


@triton.jit
def triangle(out, n):
    for row in range(n, tl.program_id(0), -1):
        for column in range(row):
            tl.atomic_add(out + row * 10 + column, 1)


@triton.jit
def branches(out, n):
    program = tl.program_id(0)
    if program == 0:
        return
    pointer = out + 7
    if program * 3 > n:
        pointer += 20
    for _ in range(n):
        tl.atomic_add(pointer, 1)
        if program == 1:
            pointer += 2
        else:
            pointer += 3


@triton.jit
def carried_integers(out, n):
    previous, slot, total = 99, 1, tl.program_id(0)
    for index in range(n):
        tl.atomic_add(out + previous + 100 * slot + 10 * total, 1)
        previous, slot, total = index * index, (slot + 2) % 3, total + n
    tl.atomic_add(out + previous + total, 1)


@triton.jit
def counting_down(out, n):
    left, pointer = n * 3 + tl.program_id(0), out
    while left >= 2:
        tl.atomic_add(pointer + left, 1)
        left -= 4
        pointer += 30
    tl.atomic_add(pointer, 1)


@triton.jit
def shapes(out, n):
    tile = tl.arange(0, 4)[:, None] * 50 + tl.arange(0, 6)[None, :] * n
    cube = tl.permute(tl.reshape(tile, (2, 3, 4)), (2, 0, 1))
    even, odd = tl.split(tl.reshape(cube, (12, 2)))
    tl.atomic_add(out + tl.interleave(odd, even + 300), 1, tl.arange(0, 24) % 5 != 0)


@triton.jit
def slices(out, n):
    tile = tl.arange(0, 4)[:, None] * 20 + tl.arange(0, 8)[None, :]
    part = dsa.extract_slice(tile, [tl.program_id(0), 1], [2, 3], [1, 2])
    whole = dsa.insert_slice(tile, part + 200, [1, tl.program_id(0)], [2, 3], [2, 2])
    tl.atomic_add(out + whole + dsa.extract_element(tile, [1, n]), 1)
    tl.atomic_add(out + tl.gather(tl.arange(0, 8) * 9, (tl.arange(0, 4) * n) % 8, 0), 1)


@triton.jit
def arithmetic(out, n):
    signed = tl.arange(0, 16) - 9 + tl.program_id(0)
    tl.atomic_add(out + 50 + signed // 4 * 10 + signed % 3, 1)
    tl.atomic_add(out + 100 + (signed >> 1) + ((signed ^ n) & 7) * 20 + (1 << tl.program_id(0)), 1)
    tl.atomic_add(out + (signed * 40).to(tl.uint8).to(tl.int32) + tl.abs(signed), 1, signed.to(tl.uint32) > 3)
    tl.atomic_add(out + ((signed * 1000000007).to(tl.uint32) % 500).to(tl.int32) + (signed > 0).to(tl.int32), 1)
    tl.atomic_add(out + tl.where((signed < 0) ^ (signed % 2 == 0), tl.maximum(signed, 2), signed | 64) + 9, 1)


@pytest.mark.parametrize(
    "kernel", [nested_loops, triangle, branches, carried_integers, counting_down, shapes, slices, arithmetic],
    ids=lambda kernel: kernel.__name__,
)  # fmt: skip
def test_the_graph_and_the_verdicts_agree_with_a_run(kernel):
    counts = torch.zeros(SIZE, dtype=torch.int32)
    with tle.target("check"):
        graph = kernel[(GRID,)](counts, N).accesses
    assert torch.equal(predicted_counts(graph), counts)
    last = int(counts.nonzero().max())
    assert check_bounds(graph, (GRID,), last + 1, N).all_proved
    assert {verdict.fault.offset for verdict in check_bounds(graph, (GRID,), last, N).faulty} == {last}


@triton.jit
def gather_rows(table, indices, out, count):
    buffer = dsa.alloc([4, 24], tl.float16, dsa.ascend.L1)
    columns = tl.arange(0, 24)[None, :]
    for start in range(0, count, 4):
        rows = tl.load(indices + tl.arange(0, 4))[:, None]
        dsa.copy(table + rows * 24 + columns, buffer, [count - start, 24])
        dsa.copy(buffer, out + tl.arange(0, 4)[:, None] * 24 + columns)
        indices += 4


def test_gathers_buffers_and_carried_pointers_are_represented():
    graph = graph_of(gather_rows, torch.float16, torch.int32, torch.float16, 10)
    load, copy_in, copy_out = graph.accesses
    assert str(load) == "load indices[trip0 * 4 + lane0] where trip0 * 4 < count"
    assert (copy_in.kind, copy_in.base, copy_in.shape, copy_in.loops) == ("copy_in", "table", (4, 24), (0,))
    assert copy_in.location.line == line_of(gather_rows, "table +")
    assert [access.is_data_dependent for access in graph.accesses] == [False, True, False]
    assert [access.pattern.kind.value for access in graph.accesses] == ["contiguous", "row gather", "contiguous"]
    assert copy_in.buffers == copy_out.buffers == graph.buffers
    assert [(buffer.name, buffer.type.bytes) for buffer in graph.buffers] == [("buffer", 192)]
    assert [(base, str(value)) for _, base, value in graph.loops[0].carried] == [("indices", "trip0 * 4")]
    assert graph.argument("table").is_pointer and graph.argument("count").element.bits == 32


def test_obligations_name_each_operation_that_may_wrap():
    @triton.jit
    def kernel(out, n, stride):
        for row in range(0, n, 2):
            tl.store(out + row * stride, 0.0, row + 1 < n)
            tl.store(out + row.to(tl.int64) * stride, 0.0)

    graph = graph_of(kernel, torch.float32, 5, 5)
    narrow, wide = (
        [(each.role, str(each.term), each.bits) for each in graph.obligations(access)] for access in graph.accesses
    )
    assert narrow == [
        ("loop", "trip0 * 2 + 2", 32),
        ("mask", "trip0 * 2 + 1", 32),
        ("offset", "trip0 * 2 * stride", 32),
    ]
    assert wide[1:] == [("offset", "trip0 * 2 * stride", 64)]


def test_a_choice_between_arguments_is_an_access_to_each():
    @triton.jit
    def kernel(first, second):
        tl.store(tl.where(tl.arange(0, 8) < 3, first + tl.arange(0, 8), second + tl.arange(0, 8) - 3), 0.0)

    graph = graph_of(kernel, torch.float32, torch.float32)
    assert [access.base for access in graph.accesses] == ["first", "second"]
    assert check_bounds(graph, (1,), 3, 5).all_proved
    assert len(check_bounds(graph, (1,), 2, 4).faulty) == 2


def test_an_uneven_advance_is_unknown_rather_than_misread():
    @triton.jit
    def kernel(out, n):
        for index in range(n):
            tl.store(out, 0.0)
            out += index

    graph = graph_of(kernel, torch.float32, 5)
    assert graph.accesses[0].is_data_dependent
    assert len(check_bounds(graph, (1,), 4, 5).undecided) == 1


@triton.jit
def swapped(first, second, n):
    for _ in range(n):
        tl.store(first, 0.0)  # refused
        first, second = second, first


@triton.jit
def assembly(first, second, n):
    tl.inline_asm_elementwise("ld.global.b32 $0, [$1];", "=r,l", [first], tl.int32, False, 1)  # refused


@pytest.mark.parametrize(("kernel", "kind"), [(swapped, "indirect-address"), (assembly, "opaque-operation")])
def test_what_cannot_be_represented_is_refused_at_its_line(kernel, kind):
    (verdict,) = check_bounds(kernel, (1,), torch.empty(1), torch.empty(1), 5).undecided
    assert (verdict.subject.kind, verdict.subject.line) == (kind, line_of(kernel, "# refused"))


def test_a_long_chain_needs_no_recursion():
    @triton.jit
    def kernel(out, step):
        for _ in tl.static_range(1100):
            out += step
        tl.store(out, 0.0)

    (verdict,) = check_bounds(kernel, (1,), torch.empty(2200), 2).faulty
    assert verdict.fault.offset == 2200
    assert len(str(verdict.subject)) < 1000


def test_a_buffer_lives_through_the_loops_that_use_it():
    @triton.jit
    def kernel(x, n):
        pointers = x + tl.arange(0, 8)
        kept = dsa.alloc([8], tl.float32, dsa.ascend.UB)
        late = dsa.alloc([8], tl.float32, dsa.ascend.UB)
        dsa.copy(pointers, kept)
        for _ in range(n):
            dsa.copy(dsa.subview(kept, [0], [4], [1]), x + tl.arange(0, 4))
            inner = dsa.alloc([8], tl.float32, dsa.ascend.UB)
            dsa.copy(pointers, inner)
        dsa.copy(pointers, late)

    kept, late, inner = buffer_lifetimes(tle.compile(kernel, torch.float32, 5, target="check")._source.function)
    assert kept.overlaps(inner)
    assert not late.overlaps(kept) and not late.overlaps(inner)
