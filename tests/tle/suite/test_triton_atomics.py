import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output, random
from support import needs

PROGRAMS, LANES = 6, 16
INTEGER_UPDATES = [
    (tl.atomic_add, torch.add),
    (tl.atomic_max, torch.maximum),
    (tl.atomic_min, torch.minimum),
    (tl.atomic_and, torch.bitwise_and),
    (tl.atomic_or, torch.bitwise_or),
    (tl.atomic_xor, torch.bitwise_xor),
]
UPDATES = [
    *((atomic, combine, torch.int32) for atomic, combine in INTEGER_UPDATES),
    *((atomic, combine, torch.float32) for atomic, combine in INTEGER_UPDATES[:3]),
    (tl.atomic_add, torch.add, torch.float16),
    (tl.atomic_add, torch.add, torch.int64),
    (tl.atomic_max, torch.maximum, torch.int64),
]


def holding(values, device):
    out = Output(values.shape, values.dtype, device)
    out.tensor.copy_(values)
    return out


@triton.jit
def update(totals, values, n, ATOMIC: tl.constexpr, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)
    ATOMIC(totals + lanes, tl.load(values + tl.program_id(0) * LANES + lanes), mask=lanes < n, sem="relaxed")


@pytest.mark.parametrize(("atomic", "combine", "dtype"), UPDATES, ids=lambda part: getattr(part, "__name__", str(part)))
def test_every_program_updates_the_same_elements(device, atomic, combine, dtype):
    expected, values = random(13, torch.int32).to(dtype), random((PROGRAMS, LANES), torch.int32).to(dtype)
    totals = holding(expected, device)
    update[(PROGRAMS,)](totals.tensor, values.to(device), 13, atomic, LANES)
    for row in values:
        expected = combine(expected, row[:13])
    totals.check(expected)


def test_unsigned_maximum(device):
    values = torch.randint(0, 2**32, (PROGRAMS, LANES))
    totals = holding(torch.zeros(LANES, dtype=torch.uint32), device)
    update[(PROGRAMS,)](totals.tensor, values.to(torch.uint32).to(device), LANES, tl.atomic_max, LANES)
    totals.check(values.amax(0))


@triton.jit
def scatter_add(totals, bins, LANES: tl.constexpr):
    bin = tl.load(bins + tl.program_id(0) * LANES + tl.arange(0, LANES))
    tl.atomic_add(totals + bin, 1.0, mask=bin >= 0)


def test_elements_that_collide_all_count(device):
    bins, totals = torch.randint(-1, 4, (PROGRAMS * LANES,)), holding(torch.zeros(4), device)
    scatter_add[(PROGRAMS,)](totals.tensor, bins.to(device), LANES)
    totals.check(bins[bins >= 0].bincount())


@triton.jit
def take_tickets(counter, holders):
    tl.store(holders + tl.atomic_add(counter, 1), tl.program_id(0))


def test_each_program_gets_another_old_value(device):
    counter, holders = holding(torch.zeros(1, dtype=torch.int32), device), Output(40, torch.int32, device)
    take_tickets[(40,)](counter.tensor, holders.tensor)
    counter.check([40])
    assert sorted(holders.tensor.tolist()) == list(range(40))


@triton.jit
def exchange(cells, guesses, olds, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)
    guess = tl.load(guesses + lanes)
    tl.store(olds + lanes, tl.atomic_cas(cells + lanes, guess, guess + 100))
    tl.store(olds + LANES + lanes, tl.atomic_xchg(cells + LANES + lanes, guess))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_exchanges_return_the_old_value(device, dtype):
    before, guesses = torch.randint(0, 2, (2, LANES)).to(dtype), torch.randint(0, 2, (LANES,)).to(dtype)
    cells, olds = holding(before, device), Output((2, LANES), dtype, device)
    exchange[(1,)](cells.tensor, guesses.to(device), olds.tensor, LANES)
    olds.check(before)
    cells.check(torch.stack([torch.where(before[0] == guesses, guesses + 100, before[0]), guesses]))


@triton.jit
def add_under_lock(lock, totals, LANES: tl.constexpr):
    cells = totals + tl.arange(0, LANES)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(cells, tl.load(cells) + 1)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_a_spin_lock_excludes(device):
    totals = holding(torch.zeros(LANES), device)
    add_under_lock[(50,)](torch.zeros(1, dtype=torch.int32, device=device), totals.tensor, LANES)
    totals.check(torch.full([LANES], 50))


@triton.jit
def publish(source, destination, flag, seen, n, LANES: tl.constexpr):
    lanes = tl.arange(0, LANES)
    tl.atomic_store(destination + lanes, tl.atomic_load(source + lanes, mask=lanes < n), mask=lanes < n)
    tl.atomic_store(flag, 3)
    tl.store(seen, tl.atomic_poll(flag, 3))


@needs("atomic_load")
def test_atomic_load_store_and_poll(device):
    source, destination = random(13, torch.int32, device), Output(13, torch.int32, device)
    flag, seen = Output(1, torch.int32, device), Output(1, torch.int32, device)
    publish[(1,)](source, destination.tensor, flag.tensor, seen.tensor, 13, LANES)
    destination.check(source)
    seen.check([1])


@triton.jit
def look(flag, seen, TIMEOUT: tl.constexpr):
    tl.store(seen, tl.atomic_poll(flag, 3, timeout_ns=TIMEOUT))


@needs("atomic_poll")
def test_a_poll_looks_once_or_waits_without_a_limit(device):
    flag, seen = torch.zeros(1, dtype=torch.int32, device=device), Output(1, torch.int32, device)
    look[(1,)](flag, seen.tensor, 0)
    seen.check([0])
    with pytest.raises(tle.CompileError, match="`timeout_ns` must be None, or 0"):
        look[(1,)](flag, seen.tensor, 1000)


@triton.jit
def update_each(slots, values, before, ATOMIC: tl.constexpr):
    offsets = tl.arange(0, 12)
    is_on = offsets % 5 != 0
    tl.store(before + offsets, ATOMIC(slots + offsets, tl.load(values + offsets), is_on), is_on)


NARROW_UPDATES = [
    *((atomic, combine, dtype) for (atomic, combine), dtype in zip(INTEGER_UPDATES, [torch.int8, torch.int16] * 3)),
    (tl.atomic_add, torch.add, torch.int16),
    (tl.atomic_max, torch.maximum, torch.uint8),
    (tl.atomic_max, torch.maximum, torch.float16),
    (tl.atomic_min, torch.minimum, torch.bfloat16),
]


@pytest.mark.parametrize(
    ("atomic", "combine", "dtype"), NARROW_UPDATES, ids=lambda part: getattr(part, "__name__", str(part))
)
def test_8_and_16_bits(device, atomic, combine, dtype):
    expected, values = torch.randint(-128, 128, (16,)).to(dtype), torch.randint(-128, 128, (PROGRAMS, LANES)).to(dtype)
    totals = holding(expected, device)
    update[(PROGRAMS,)](totals.tensor, values.to(device), 13, atomic, LANES)
    for row in values:
        expected[:13] = combine(expected[:13], row[:13])
    totals.check(expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16], ids=str)
def test_a_narrow_exchange_returns_what_it_replaces(device, dtype):
    old, new = torch.randint(-128, 128, (2, 12)).to(dtype)
    slots, before, is_on = holding(old, device), holding(torch.zeros_like(old), device), torch.arange(12) % 5 != 0
    update_each[(1,)](slots.tensor, new.to(device), before.tensor, tl.atomic_xchg)
    slots.check(torch.where(is_on, new, old))
    before.check(old * is_on)


def test_a_byte_is_swapped_only_where_it_matches(device):
    @triton.jit
    def swap(slots, before):
        offsets = tl.arange(0, 8)
        tl.store(before + offsets, tl.atomic_cas(slots + offsets, -3, offsets))

    old = torch.tensor([-3, 1, -3, -3, 125, 0, -3, 3], dtype=torch.int8)
    slots, before = holding(old, device), holding(torch.zeros_like(old), device)
    swap[(1,)](slots.tensor, before.tensor)
    slots.check(torch.where(old == -3, torch.arange(8, dtype=torch.int8), old))
    before.check(old)
