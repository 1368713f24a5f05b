"""Arguments, threads, forks, and launches that fail."""

import ctypes
import mmap
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of
from tle_codegen.errors import LaunchError


@triton.jit
def count_visits(visits_ptr):
    number = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.atomic_add(visits_ptr + 1 + number, 1)
    tl.atomic_add(visits_ptr, 1)


def visits_all_once(grid):
    programs = grid[0] * grid[1] * grid[2]
    visits = torch.zeros(programs + 2, dtype=torch.int32)
    count_visits[grid](visits)
    return visits.tolist() == [programs] + [1] * programs + [0]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_every_program_runs_once(threads, count):
    threads(count)
    for grid in [(1, 1, 1), (3, 1, 1), (3, 1, 1), (37, 11, 53), (1, 2, 3)]:
        assert visits_all_once(grid)


def test_launches_from_several_threads(threads):
    threads(3)
    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(visits_all_once, [(size, 7, 3) for size in range(1, 200)]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_launches_after_a_fork(threads):
    threads(3)
    assert visits_all_once((5000, 1, 1)) and passes_barrier(4)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(visits_all_once, [(5000, 1, 1)]).get(60)
        assert pool.apply_async(passes_barrier, [4]).get(60)


@triton.jit
def barrier(arrived_ptr, seen_ptr):
    tl.atomic_add(arrived_ptr, 1)
    while tl.load(arrived_ptr, volatile=True) < tl.num_programs(0):
        pass
    tl.store(seen_ptr + tl.program_id(0), tl.load(arrived_ptr))


def passes_barrier(programs):
    arrived, seen = torch.zeros(1, dtype=torch.int32), torch.zeros(programs, dtype=torch.int32)
    barrier[(programs,)](arrived, seen)
    return seen.tolist() == [programs] * programs


def test_programs_may_wait_for_more_programs_than_there_are_threads(threads):
    threads(1)
    assert passes_barrier(70)


@triton.jit
def wait_for_flag(flags_ptr):
    tl.atomic_xchg(flags_ptr, 1)
    while tl.load(flags_ptr + 1, volatile=True) == 0:
        pass


def once_it_runs(flags, action):
    def watch():
        while not flags[0]:
            pass
        action()

    thread = threading.Thread(target=watch)
    thread.start()
    return thread


def test_python_runs_during_a_launch():
    flags = torch.zeros(2, dtype=torch.int32)
    helper = once_it_runs(flags, lambda: flags.fill_(2))
    wait_for_flag[(1,)](flags)
    helper.join()
    assert flags.tolist() == [2, 2]


def test_an_interrupt_stops_an_endless_loop():
    flags = torch.zeros(2, dtype=torch.int32)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    helper = once_it_runs(flags, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        triton.jit(wait_for_flag.fn)[(3,)](flags)
    helper.join()
    signal.signal(signal.SIGINT, before)
    assert visits_all_once((9, 1, 1))


@triton.jit
def require_positive(value):
    tl.device_assert(value > 0, "100% positive")


@triton.jit(debug=True)
def check_then_wait(x_ptr):
    require_positive(tl.load(x_ptr + tl.program_id(0)))
    while tl.load(x_ptr, volatile=True) > 0:
        pass


def test_a_failed_assertion_stops_the_other_programs_and_names_its_line():
    with pytest.raises(LaunchError, match=r"program \(2, 0, 0\): 100% positive") as raised:
        check_then_wait[(3,)](torch.tensor([1, 1, -1]))
    assert raised.value.line == line_of(require_positive, "device_assert")
    assert raised.value.location.caller.function == "check_then_wait"


@triton.jit
def read_at(table_ptr, out_ptr):
    pointer = tl.load(table_ptr + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    row = tl.load(pointer + tl.arange(0, 64))
    tl.store(out_ptr + tl.arange(0, 64), row + 1)


@pytest.mark.parametrize("count", [1, 2])
def test_a_wild_pointer_is_an_error_at_its_line(threads, count):
    threads(count)
    x, out = torch.ones(64), torch.zeros(64)
    with pytest.raises(LaunchError, match=r"program \(5, 0, 0\) accessed invalid memory") as raised:
        read_at[(6,)](torch.tensor([x.data_ptr()] * 5 + [0]), out)
    assert raised.value.line == line_of(read_at, "row = ")
    read_at[(1,)](torch.tensor([x.data_ptr()]), out)
    assert torch.equal(out, x + 1)


@triton.jit
def increment(x_ptr, n):
    lanes = tl.arange(0, 64)
    tl.store(x_ptr + lanes, tl.load(x_ptr + lanes, mask=lanes < n) + 1, mask=lanes < n)


def test_masked_lanes_may_lie_on_an_unmapped_page():
    pages = torch.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype=torch.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[mmap.PAGESIZE :].data_ptr()), mmap.PAGESIZE, 0) == 0
    last = pages[mmap.PAGESIZE - 5 : mmap.PAGESIZE]
    increment[(1,)](last, 5)
    assert last.tolist() == [1] * 5


@triton.jit
def store_scalars(out_ptr, flag, small: tl.int8, big, huge, single, double: tl.float64, half: tl.bfloat16):
    scalars = flag, small, big, huge, single, double, half
    for number in tl.static_range(7):
        tl.store(out_ptr + number, scalars[number].to(tl.float64))


def test_scalar_arguments_of_every_kind():
    out, scalars = torch.empty(7, dtype=torch.float64), [True, -3, -(2**40), 2**63 + 2**20, 0.5, 0.1, -1.5]
    store_scalars[(1,)](out, *scalars)
    assert out.tolist() == scalars


@triton.jit
def show(x_ptr):
    tl.device_print("x is 5%d", tl.load(x_ptr + tl.arange(0, 2)))


def test_device_print(capfd):
    with tle.target("cpu"):
        show[(1,)](torch.tensor([1.5, -2.0], dtype=torch.bfloat16))
    assert capfd.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) x is 5%d: 1.500000",
        "pid (0, 0, 0) idx (1) x is 5%d: -2.000000",
    ]
