"""Sparse attention over several devices, divided by heads, by queries and by keys.

    torchrun --standalone --nproc-per-node 2 examples/distributed_attention.py

It uses one GPU for each process if there are enough, and the CPU otherwise.
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh

import tle

QUERIES, HEADS, KEYS, TOPK, WIDTH = 8, 32, 512, 64, 576
SCALE = WIDTH**-0.5


def by_queries_or_heads(mesh, q, kv, indices, dimension):
    """Each rank takes a share of ``q``. DTensor sums the ranks' gradients of ``kv``."""
    q = distribute_tensor(q, mesh, [Shard(dimension)]).requires_grad_()
    kv = distribute_tensor(kv, mesh, [Replicate()]).requires_grad_()
    out, _, _ = tle.ops.sparse_mla(q, kv, distribute_tensor(indices, mesh, [Replicate()]), SCALE)
    assert out.placements == (Shard(dimension),)
    out.square().sum().backward()
    return out.full_tensor(), q.grad.full_tensor(), kv.grad.full_tensor()


def by_keys(mesh, q, kv, indices):
    """Each rank attends to the keys that it holds. Indices of other ranks' keys are out of range, and so ignored."""
    q = distribute_tensor(q, mesh, [Replicate()]).requires_grad_()
    kv = distribute_tensor(kv, mesh, [Shard(0)]).requires_grad_()
    first_key = mesh.get_rank() * -(-KEYS // mesh.size())
    local_q = q.to_local(grad_placements=[Partial()])
    out, _, lse = tle.ops.sparse_mla(local_q, kv.to_local(), indices - first_key, SCALE)
    outs, lses = (DTensor.from_local(part[None], mesh, [Shard(0)]).full_tensor() for part in (out, lse))
    out, _ = tle.ops.merge_attention(outs, lses)
    out.square().sum().backward()
    return out, q.grad.full_tensor(), kv.grad.full_tensor()


def compare(mesh):
    device = mesh.device_type
    torch.manual_seed(0)
    q, kv = (torch.randn(shape).bfloat16().to(device) for shape in ((QUERIES, HEADS, WIDTH), (KEYS, 1, WIDTH)))
    indices = torch.rand(QUERIES, 1, KEYS).topk(TOPK).indices.int().to(device)

    inputs = q.clone().requires_grad_(), kv.clone().requires_grad_()
    out, _, _ = tle.ops.sparse_mla(*inputs, indices, SCALE)
    expected = out, *torch.autograd.grad(out.square().sum(), inputs)
    for name, results in {
        "queries": by_queries_or_heads(mesh, q, kv, indices, 0),
        "heads": by_queries_or_heads(mesh, q, kv, indices, 1),
        "keys": by_keys(mesh, q, kv, indices),
    }.items():
        error = max(((ours - whole).norm() / whole.norm()).item() for ours, whole in zip(results, expected))
        assert error < 2e-2, f"divided by {name}, the relative error is {error}"
        if mesh.get_rank() == 0:
            print(f"divided by {name}: the output and the gradients are within {error:.0e} of one device's")


if __name__ == "__main__":
    ranks = int(os.environ["WORLD_SIZE"])
    has_gpus = torch.cuda.device_count() >= ranks
    dist.init_process_group("nccl" if has_gpus else "gloo")
    compare(init_device_mesh("cuda" if has_gpus else "cpu", (ranks,)))
    dist.destroy_process_group()
