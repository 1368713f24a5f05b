"""Runs under torchrun: the example, and each operator on shards, give what one process gives."""

import runpy
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import tle

example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "distributed_attention.py"))
dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)


def check(operator, arguments, dimensions, result_dimension):
    """Arguments past the last of ``dimensions`` are replicated."""
    placements = [Replicate() if each is None else Shard(each) for each in dimensions] + [Replicate()] * 9
    shards = [distribute_tensor(tensor.detach(), mesh, [each]) for tensor, each in zip(arguments, placements)]
    found = []
    for inputs in shards, arguments:
        leaves = [mine.requires_grad_() for mine, given in zip(inputs, arguments) if given.requires_grad]
        result = operator(*inputs)
        found.append([result, *(torch.autograd.grad(result.square().sum(), leaves) if leaves else ())])
    assert result_dimension is None or found[0][0].placements == (Shard(result_dimension),)
    for ours, whole in zip(*found, strict=True):
        torch.testing.assert_close(ours.full_tensor(), whole, rtol=0, atol=2e-2 * whole.abs().max().item())


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def flash(query, key, indices, sinks):
    return tle.ops.sparse_flash_attention(query, key, key, indices, 0.2, sinks=sinks, sparse_mode=0)[0]


q, kv, sinks = normal(3, 4, 32), normal(20, 2, 32), normal(4, dtype=torch.float32)
indices = torch.randint(-2, 20, (3, 2, 16), dtype=torch.int32)
check(lambda *x: tle.ops.sparse_mla(*x[:3], 0.2, 32, x[3])[0], (q, kv, indices, sinks), (1, 1, 1, 0), 1)
check(lambda *x: tle.ops.sparse_mla(*x[:3], 0.2, 32, x[3])[0], (q, kv, indices, sinks), (0, None, 0), 0)
batch = normal(2, 3, 4, 32), normal(2, 20, 1, 32), indices.transpose(0, 1)[:, :, None].contiguous(), sinks
for dimensions in (0, 0, 0), (1, None, 1), (2, None, None, 0):
    check(flash, batch, dimensions, dimensions[0])

indexer, bounds = (q, normal(20, 32), normal(3, 4, dtype=torch.float32)), torch.tensor([[0, 2, 4], [20, 9, 5]]).int()
attention = q.detach(), kv.detach()[:, :1].contiguous(), indices[:, :1].contiguous(), torch.zeros(3, 4)
check(lambda *x: tle.ops.indexer_loss(*x, 0.2), (*indexer, *attention), (0, None, 0, 0, None, 0, 0), None)
selection = *(tensor.detach() for tensor in indexer), *bounds
check(lambda q, k, *x: tle.ops.select_keys(q, k, None, *x, 4), selection, (0, None, 0, 0, 0), 0)
parts = normal(2, 3, 4, 32), normal(2, 3, 4, dtype=torch.float32)
check(lambda *x: tle.ops.merge_attention(*x)[0], parts, (2, 2), 1)
step = normal(3, 2, 4, 512).detach(), normal(5, 4, 1, 512).detach(), indices
check(lambda *x: tle.ops.sparse_mla_decode(*x, 0.05)[1], step, (2,), 1)

example["compare"](mesh)
dist.destroy_process_group()
