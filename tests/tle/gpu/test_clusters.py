"""Clusters on Hopper: which copies are multicast, the fences around atomics, and what becomes of roles."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tle
from gpu.interpreted import context_for, scheduled
from helpers import line_of
from tle import dsa
from tle.runtime.dispatcher import Dispatcher

PAIR = tle.device_mesh({"block_cluster": 2})


@triton.jit
def square(x, out, MESH: tl.constexpr, HOW: tl.constexpr):
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    rank, tile = 0 if HOW == "no mesh" else tle.shard_id(MESH, 0), tle.gpu.alloc([2, 64, 64], tl.float16)
    number = tl.program_id(0) // (3 if HOW == "other address" else 2)
    slot = tile.slot(rank if HOW == "other view" else 0)
    if HOW == "other copies" and rank == 0:
        dsa.copy(x + offsets, tile.slot(1))
    with dsa.hint(multicast=True):
        if HOW == "descriptor":
            tle.gpu.copy(x, slot, [64, 64], [number * 64, 0])
        elif HOW == "pointers":
            tl.store(dsa.local_ptr(slot), tl.load(x + number * 4096 + offsets))
        else:
            dsa.copy(x + number * 4096 + offsets * (2 if HOW == "gaps" else 1), slot)
    tl.store(out + tl.program_id(0) * 4096 + offsets, tle.gpu.wgmma(slot, slot))


@pytest.mark.parametrize("how", ["copy", "descriptor", "pointers"])
def test_each_spelling_of_a_copy_is_multicast(how):
    x = torch.empty(256, 64, dtype=torch.float16)
    x = TensorDescriptor.from_tensor(x, [64, 64]) if how == "descriptor" else x
    assert "multicast::cluster" in tle.compile(square, x, torch.float32, PAIR, how, target="cuda:90").asm["ptx"]


@pytest.mark.parametrize(
    "how, reason",
    [
        ("no mesh", "names no mesh"),
        ("other address", "may differ between the programs"),
        ("other view", "may differ between the programs"),
        ("other copies", "may differ in the copies"),
        ("gaps", "no copy that TMA makes"),
    ],
)
def test_a_copy_that_is_not_multicast_says_why(how, reason):
    source = Dispatcher.of(square, "cuda:90").source([torch.empty(8).half(), torch.empty(8), PAIR, how], {})
    with pytest.raises(tle.CompileError, match=f"not multicast, because .*{reason}") as raised:
        scheduled(source.function, context_for("cuda:90"))
    assert raised.value.line == line_of(square, "gaps")


@triton.jit
def signal(out, MESH: tl.constexpr, SEM: tl.constexpr):
    row = dsa.to_buffer(tl.zeros([256], tl.int32))
    tle.distributed_barrier(MESH)
    tl.store(out, tl.atomic_add(dsa.local_ptr(tle.remote(row, 0), (0,)), 1, sem=SEM))


@pytest.mark.parametrize("sem, expected", [("relaxed", "A"), ("release", "FA"), ("acquire", "AF"), ("acq_rel", "FAF")])
def test_fences_stand_on_the_sides_that_an_atomic_orders(sem, expected):
    function = tle.compile(signal, torch.int32, PAIR, sem, target="check")._source.function
    ops = scheduled(function, context_for("cuda:90")).walk()
    assert "".join("F" * ("only_fences" in op.attrs) + "A" * (op.name == "tle.buffer_atomic") for op in ops) == expected


@triton.jit
def hand_over(x, MESH: tl.constexpr):
    offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
    ring = tle.pipe(capacity=1, row=dsa.alloc([1, 128], tl.float32))
    with tle.scope(role="producer"):
        dsa.copy(x + offsets, ring.writer().acquire(0).row)
        ring.writer().commit(0)
    with tle.scope(role="consumer"):
        tl.store(x + offsets, 2 * dsa.to_tensor(ring.reader().wait(0).slot.row))
        ring.reader().release(0)
    if MESH is not None:
        tle.distributed_barrier(MESH)


@pytest.mark.falls_back(match="serialised.*runs in clusters")
def test_roles_are_serialised_in_a_cluster_only():
    compiled = [tle.compile(hand_over, torch.float32, mesh, target="cuda:90") for mesh in (None, PAIR)]
    assert ["warp_specialize" in each.asm["ttgir"] for each in compiled] == [True, False]
