"""Arguments, threads, forks, and launches that fail."""

import ctypes
import mmap
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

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
            time.sleep(0.001)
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


@triton.jit
def count_for_ever(flags_ptr, n):
    tl.atomic_xchg(flags_ptr, 1)
    for _ in range(n):
        tl.store(flags_ptr + 1, tl.load(flags_ptr + 1) + 1)


@triton.jit
def count_in_short_loops(flags_ptr, n):
    tl.atomic_xchg(flags_ptr, 1)
    for _ in range(30000):
        for _ in range(30000):
            for _ in range(30000):
                tl.store(flags_ptr + 1, tl.load(flags_ptr + 1) + 1)


@triton.jit
def count_in_the_last_program(flags_ptr, n):
    """The main thread is left waiting for a helper."""
    if tl.program_id(0) == 0:
        while tl.load(flags_ptr, volatile=True) == 0:
            pass
    else:
        count_for_ever(flags_ptr, n)


@triton.jit
def raise_flag(flags_ptr, n):
    tl.store(flags_ptr, 1)


@pytest.fixture
def on_sigint():
    """Sets a handler for one test."""
    before = signal.getsignal(signal.SIGINT)
    yield partial(signal.signal, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize(
    ("kernel", "grid", "arguments"),
    [
        (wait_for_flag, (3,), ()),
        (count_for_ever, (3,), (2**62,)),
        (count_in_short_loops, (1,), (0,)),
        (count_in_the_last_program, (2,), (2**62,)),
        (raise_flag, (2**31 - 1, 65535, 1), (0,)),
    ],
    ids=["while", "for", "nested", "helper", "grid"],
)
def test_an_interrupt_stops_an_endless_launch(on_sigint, kernel, grid, arguments):
    flags = torch.zeros(2, dtype=torch.int32)
    assert visits_all_once((9, 1, 1))
    on_sigint(signal.default_int_handler)  # as a notebook does before each cell
    helper = once_it_runs(flags, interrupt)
    with pytest.raises(KeyboardInterrupt):
        kernel[grid](flags, *arguments)
    helper.join()
    assert visits_all_once((9, 1, 1))


@triton.jit
def keep_tile_while_waiting(flags_ptr, x_ptr):
    offsets = tl.arange(0, 256)
    tile = tl.cumsum(tl.load(x_ptr + offsets))
    wait_for_flag(flags_ptr)
    tl.store(x_ptr + offsets, tile)


def test_a_handler_that_does_not_raise_lets_the_launch_go_on_and_may_launch_too(on_sigint):
    flags, outer, inner = torch.zeros(2, dtype=torch.int32), torch.ones(256), torch.full((256,), 2.0)

    def handle(*_):
        keep_tile_while_waiting[(1,)](torch.ones_like(flags), inner)
        flags[1] = 1

    on_sigint(handle)
    helper = once_it_runs(flags, interrupt)
    keep_tile_while_waiting[(1,)](flags, outer)
    helper.join()
    assert outer.tolist() == (inner / 2).tolist() == list(range(1, 257))


@triton.jit
def barrier_of_flags(flags_ptr, spins_ptr, n):
    """Polls with a masked tile and with an atomic, and counts its spins."""
    tl.store(flags_ptr + tl.program_id(0), 1)
    last, spins = n - 1 - tl.arange(0, 2), 0
    flags = tl.zeros([2], tl.int32)
    while tl.min(flags) + tl.atomic_cas(spins_ptr, -1, 0) == 0:
        flags = tl.load(flags_ptr + last, mask=last >= 0, other=1, volatile=True)
        spins += 1
    tl.store(spins_ptr + 1, spins)


def test_a_barrier_over_too_many_programs_is_a_deadlock():
    with pytest.raises(tle.CheckError, match="about 1024 programs at once") as raised:
        barrier_of_flags[(2000,)](torch.zeros(2000, dtype=torch.int32), torch.zeros(2, dtype=torch.int32), 2000)
    assert (raised.value.kind, raised.value.line) == ("deadlock", line_of(barrier_of_flags, "while"))
    assert passes_barrier(4)


@triton.jit
def wait_for_a_worker(flags_ptr, count_ptr):
    """Program 0 also polls, but it is not idle, and only when the host says so does it release the others."""
    if tl.program_id(0) == 0:
        steps = tl.zeros([], tl.int64)
        while (tl.load(flags_ptr + 1, volatile=True) == 0) & (steps < 2**62):
            steps += 1
        tl.atomic_xchg(count_ptr, 1)
    if tl.program_id(0) == 1024:
        tl.store(flags_ptr, 1)
    while tl.load(count_ptr, volatile=True) == 0:
        pass
    tl.atomic_add(count_ptr, 1)


def test_any_number_of_programs_may_wait_long_for_one_that_works():
    flags, count = torch.zeros(2, dtype=torch.int32), torch.zeros(1, dtype=torch.int32)
    helper = once_it_runs(flags, lambda: (time.sleep(6), flags.fill_(1)))
    wait_for_a_worker[(2000,)](flags, count)
    helper.join()
    assert count.item() == 2001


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


def test_a_load_past_the_end_of_a_mapped_file_is_an_error(tmp_path):
    with open(tmp_path / "table", "w+b") as file:
        file.truncate(mmap.PAGESIZE)
        row = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32)
        file.truncate(0)  # A read of the page now raises SIGBUS.
    with pytest.raises(LaunchError, match="accessed invalid memory"):
        read_at[(1,)](torch.tensor([row.data_ptr()]), torch.zeros(64))


OTHER_HANDLERS = """
import ctypes, faulthandler, os, signal, torch, triton, triton.language as tl, tle

@triton.jit
def wild(x):
    tl.store(x + 2**40, 1.0)

def survive(*_):
    try:
        wild[(1,)](torch.zeros(1))
    except tle.LaunchError:
        print("survived", flush=True)

def in_child(*steps):
    if not (child := os.fork()):
        for step in steps:
            step()
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)

def handle():
    signal.signal(signal.SIGSEGV, lambda *_: print("handled", flush=True))

survive()
in_child(lambda: signal.signal(signal.SIGSEGV, signal.SIG_DFL), survive)
in_child(handle, survive, lambda: signal.raise_signal(signal.SIGSEGV), survive)
in_child(faulthandler.enable, survive, faulthandler.disable, survive, lambda: ctypes.string_at(8))
in_child(faulthandler.enable, survive, lambda: ctypes.string_at(8))
"""


def test_the_guard_outlasts_other_handlers_and_passes_them_their_own_faults(tmp_path):
    (tmp_path / "script.py").write_text(OTHER_HANDLERS)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    children = ["survived 0", "survived handled survived 0", "survived survived -11", "survived -11"]
    assert done.stdout.split() == " ".join(["survived", *children]).split()
    assert done.stderr.count("Fatal Python error: Segmentation fault") == 1


@triton.jit
def increment(x_ptr, n):
    lanes = tl.arange(0, 64)
    tl.store(x_ptr + lanes, tl.load(x_ptr + lanes, mask=lanes < n) + 1, mask=lanes < n)


def test_masked_elements_may_lie_on_an_unmapped_page():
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
