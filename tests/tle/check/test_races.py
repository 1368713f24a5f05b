"""Races between programs, ``parallel`` iterations and scopes, each beside a twin that passes."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


@triton.jit
def overlapping(out, step, SAME: tl.constexpr):
    lanes = tl.program_id(0) * step + tl.arange(0, 8)
    tl.store(out + lanes, lanes if SAME else tl.program_id(0))
    tl.store(out + 32 + tl.program_id(0), tl.sum(tl.load(out + lanes)))


def test_programs_that_store_to_one_place(caught):
    out = torch.zeros(36, dtype=torch.int32)
    overlapping[(4,)](out, 8, SAME=False)
    assert out[32:].tolist() == [0, 8, 16, 24]
    message = r"writes element 7 of `out`, which program \(0, 0, 0\) writes, in program \(1, 0, 0\)"
    with caught("race", overlapping, "tl.store(out + lanes", message, note="tl.store(out + lanes"):
        overlapping[(4,)](out, 7, SAME=False)


def test_programs_may_store_equal_values_and_read_them_back():
    out = torch.zeros(36, dtype=torch.int32)
    overlapping[(4,)](out, 2, SAME=True)
    assert out[32:].tolist() == [28, 44, 60, 76]


@triton.jit
def from_neighbour(x, out, shift):
    pid = tl.program_id(0)
    value = tl.load(x + 1 + pid + shift)
    tl.store(out + 1 + pid, value + 1)


@pytest.mark.parametrize("shift, at, note", [(-1, "tl.load", "tl.store"), (1, "tl.store", "tl.load")])
def test_updating_in_place_from_a_neighbour(caught, shift, at, note):
    x = torch.zeros(6)
    from_neighbour[(4,)](x, x, 0)
    from_neighbour[(4,)](x, torch.zeros(6), shift)
    with caught("race", from_neighbour, at, note=note):
        from_neighbour[(4,)](x, x[:], shift)


@triton.jit
def all_read_one_writes(x, out, written):
    tl.store(out + tl.program_id(0), tl.load(x))
    if tl.program_id(0) == tl.num_programs(0) - 1:
        tl.store(x + written, 5.0)


def test_a_writer_that_was_the_last_reader(caught):
    all_read_one_writes[(3,)](torch.zeros(2), torch.zeros(3), 1)
    with caught("race", all_read_one_writes, "x + written", note="tl.load"):
        all_read_one_writes[(3,)](torch.zeros(2), torch.zeros(3), 0)


@triton.jit
def words_and_bytes(x, byte):
    if tl.program_id(0) == 0:
        tl.store(x, -1)
    else:
        tl.store(x.to(tl.pointer_type(tl.int8)) + byte, 3)


def test_accesses_of_different_widths(caught):
    words_and_bytes[(2,)](torch.zeros(2, dtype=torch.int32), 4)
    with caught("race", words_and_bytes, "+ byte", note="tl.store(x, -1)"):
        words_and_bytes[(2,)](torch.zeros(2, dtype=torch.int32), 3)


@triton.jit
def count(total, HOW: tl.constexpr):
    if HOW == "plain":
        tl.store(total, tl.load(total) + 1)  # plain
    else:
        if HOW == "cleared" and tl.program_id(0) == 0:
            tl.store(total, 0)
        tl.atomic_add(total, 1, sem="relaxed")  # cleared


@pytest.mark.parametrize("how", ["plain", "cleared"])
def test_a_sum_needs_atomics_throughout(caught, how):
    total = torch.zeros(1, dtype=torch.int32)
    count[(5,)](total, "atomic")
    assert total.item() == 5
    with caught("race", count, f"# {how}"):
        count[(5,)](total, how)


@triton.jit
def locked(lock, total, TAKE: tl.constexpr, GIVE: tl.constexpr):
    while tl.atomic_cas(lock, 0, 1, sem=TAKE) == 1:
        pass
    value = tl.load(total)
    tl.store(total, value + tl.program_id(0))
    if GIVE is not None:
        tl.atomic_xchg(lock, 0, sem=GIVE)


@pytest.mark.parametrize("take, give", [("relaxed", "release"), ("acquire", "relaxed")])
def test_a_spin_lock_needs_acquire_and_release(caught, take, give):
    lock, total = torch.zeros(2, 1, dtype=torch.int32)
    locked[(50,)](lock, total, "acquire", "release")
    assert total.item() == sum(range(50))
    with caught("race", locked, "tl.load", note="tl.store"):
        locked[(2,)](lock, total, take, give)


def test_a_lock_that_is_never_given_back(caught):
    with caught("deadlock", locked, "while", r"program \(1, 0, 0\) waits forever"):
        locked[(3,)](*torch.zeros(2, 1, dtype=torch.int32), "acquire", None)


@triton.jit
def last_one_sums(parts, arrived, out, SEM: tl.constexpr):
    tl.store(parts + tl.program_id(0), tl.program_id(0))
    if tl.atomic_add(arrived, 1, sem=SEM) == 19:
        tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 20))))


def test_the_last_program_to_arrive_sees_all(caught):
    parts, arrived, out = torch.zeros(3, 20, dtype=torch.int32)
    last_one_sums[(20,)](parts, arrived, out, "acq_rel")
    assert out[0] == sum(range(20))
    with caught("race", last_one_sums, "tl.load", note="tl.store(parts"):
        last_one_sums[(20,)](parts, arrived.zero_(), out, "release")


@triton.jit
def backwards_chain(flags, values, LATE: tl.constexpr):
    pid = tl.program_id(0)
    while tl.atomic_add(flags + pid + 1, 0, sem="acquire") == 0:
        pass
    if LATE:
        tl.atomic_xchg(flags + pid, 1, sem="release")
    tl.store(values + pid, tl.load(values + pid + 1) + 1)
    if not LATE:
        tl.atomic_xchg(flags + pid, 1, sem="release")


def test_programs_wait_for_later_ones(caught):
    flags, values = torch.tensor([0, 0, 0, 1]), torch.zeros(4)
    backwards_chain[(3,)](flags.clone(), values, LATE=False)
    assert values.tolist() == [3, 2, 1, 0]
    with caught("race", backwards_chain, "tl.load"):
        backwards_chain[(3,)](flags, values, LATE=True)


@triton.jit
def running(x, back):
    for _ in range(2):
        for i in dsa.parallel(1, 5):
            previous = tl.load(x + i - back)
            tl.store(x + i, previous + 1)
    tl.store(x, tl.load(x + 4))


def test_parallel_iterations_that_depend_on_each_other(caught):
    x = torch.zeros(5)
    running[(1,)](x, 0)
    assert x.tolist() == [2] * 5
    with caught(
        "race", running, "previous =", "iteration 2 of a parallel loop reads.*iteration 1 writes", "previous + 1"
    ):
        running[(1,)](x, 1)


@triton.jit
def scratch(x, out, ACCUMULATE: tl.constexpr):
    lanes = tl.arange(0, 4)
    row, total = dsa.alloc([4], tl.float32, dsa.UB), dsa.to_buffer(tl.full([4], 1.0, tl.float32))
    for i in dsa.parallel(3):
        dsa.copy(x + i * 4 + lanes, row)
        dsa.add(row, total, total if ACCUMULATE else row)
        dsa.copy(row, out + i * 4 + lanes)


def test_parallel_iterations_may_share_scratch_but_not_pass_values_in_it(caught):
    x, out = torch.randn(2, 12)
    scratch[(1,)](x, out, ACCUMULATE=False)
    assert torch.equal(out, x + 1)
    with caught("race", scratch, "dsa.add", r"index \[0\] of (a )?buffer"):
        scratch[(1,)](x, out, ACCUMULATE=True)


@triton.jit
def ring(x, out, FAULT: tl.constexpr):
    lanes = tl.arange(0, 4)
    pipe = tle.pipe(capacity=2, name="rows", row=dsa.alloc([2, 4], tl.float32, dsa.UB))
    writer, reader = pipe.writer(), pipe.reader()
    with tle.scope(role="consumer"):
        for step in range(5):
            row = reader.wait(step).slot.row
            if FAULT == "early release":
                reader.release(step)
            tl.store(out + step * 4 + lanes, dsa.to_tensor(row))
            if FAULT != "early release" and FAULT != "no release":
                reader.release(step)
    with tle.scope(role="producer"):
        for step in range(4 if FAULT == "too few" else 5):
            slot = writer.acquire(step)
            if FAULT == "early commit":
                writer.commit(step)
            dsa.copy(x + step * 4 + lanes, slot.row)
            if FAULT != "early commit":
                writer.commit(step)


@pytest.mark.parametrize(
    "fault, kind, at, note",
    [
        ("early commit", "race", "tl.store", "dsa.copy"),
        ("early release", "race", "dsa.copy", "tl.store"),
        ("no release", "deadlock", "reader.wait", "writer.acquire"),
        ("too few", "deadlock", "reader.wait", None),
    ],
)
def test_the_steps_of_a_pipe(caught, fault, kind, at, note):
    x, out = torch.randn(2, 20)
    ring[(1,)](x, out, None)
    assert torch.equal(out, x)
    with caught(kind, ring, at, note=note):
        ring[(1,)](x, out, fault)


@triton.jit
def handover(workspace, out, set_id, WAIT: tl.constexpr):
    with tle.scope(core_mode="cube"):
        tl.store(workspace + tl.arange(0, 8), tl.arange(0, 8))
        dsa.sync_block_set("cube", "vector", set_id)
    with tle.scope(core_mode="vector"):
        if WAIT:
            dsa.sync_block_wait("cube", "vector", 3)
        half = dsa.sub_vec_id() * 4 + tl.arange(0, 4)
        tl.store(out + half, tl.load(workspace + half))


def test_events_between_cube_and_vector(caught):
    workspace, out = torch.zeros(2, 8)
    handover[(1,)](workspace, out, 3, WAIT=True)
    assert out.tolist() == list(range(8))
    with caught("race", handover, "tl.load", "scope 'cube'", note="tl.store(workspace"):
        handover[(1,)](workspace, out, 3, WAIT=False)
    with caught("deadlock", handover, "sync_block_wait", "event 3"):
        handover[(1,)](workspace, out, 2, WAIT=True)
    with caught("out-of-bounds", handover, "sync_block_set", "event id 16"):
        handover[(1,)](workspace, out, 16, WAIT=True)


@triton.jit
def two_phases(parts, out, arriving, MODE: tl.constexpr):
    pid, lanes = tl.program_id(0), tl.arange(0, 64)
    tl.store(parts + pid, pid)
    if pid < arriving:
        dsa.sync_block_all(MODE, 0)
        tl.store(out + pid, tl.sum(tl.load(parts + lanes, lanes < tl.num_programs(0), other=0)))


@pytest.mark.parametrize("mode, cores", [("all", 24), ("all_vector", 48)])
def test_a_barrier_across_programs(caught, mode, cores):
    parts, out = torch.zeros(2, 64, dtype=torch.int32)
    two_phases[(cores,)](parts, out, cores, mode)
    assert out[:cores].tolist() == [sum(range(cores))] * cores
    with caught("deadlock", two_phases, "sync_block_all", "not all reach"):
        two_phases[(4,)](parts, out, 3, mode)
    with caught("deadlock", two_phases, "sync_block_all", f"only {cores} of them at once"):
        two_phases[(cores + 1,)](parts, out, 64, mode)


@triton.jit
def endless(out, step, WHILE: tl.constexpr):
    at = 0
    if WHILE:
        while at < 6:
            at += step
    else:
        for _ in range(0, 6, step):
            at += step
    tl.store(out, at)


@pytest.mark.parametrize("keyword", ["while", "for"])
def test_a_loop_that_cannot_end(caught, keyword):
    out = torch.zeros(1)
    endless[(1,)](out, 2, keyword == "while")
    assert out.item() == 6
    with caught("deadlock", endless, f"{keyword} "):
        endless[(1,)](out, 0, keyword == "while")
