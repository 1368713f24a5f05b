import pytest
import torch

import tensor_cores as kernels
from helpers import Output
from support import limit
from tensor_cores import small


@pytest.mark.parametrize(
    ("m", "n", "k", "keywords"),
    [
        (64, 64, 32, {}),
        (128, 96, 48, {"B_TRANSPOSED": True, "stages": 2, "out": torch.float16}),
        (64, 128, 64, {"A_TRANSPOSED": True, "dtype": torch.bfloat16, "num_warps": 8}),
    ],
    ids=str,
)
def test_a_pipelined_matmul_is_right_for_any_trip_count(device, m, n, k, keywords):
    kernels.check_matmul(device, m, n, k, **keywords)


def test_rows_are_gathered_ahead_by_indices_that_the_loop_loads(device):
    kernels.check_gathered(device, width=192, values=128)


def test_a_ring_written_by_hand(device):
    a, b = small((64, 64), torch.float16, device), small((6, 64, 64), torch.float16, device)
    c = Output((64, 64), device=device)
    kernels.ring_by_hand[(1,)](a, b, c.tensor, 5)
    c.check(a.float() @ b[:5].float().sum(0))


def test_operands_are_views(device):
    a, b = small((192, 192), torch.float16, device), small((192, 192), torch.float16, device)
    c = Output((64, 64), device=device)
    kernels.views[(1,)](a, b, c.tensor, 5, 2)
    a, b = a.float(), b.float()
    c.check(a[8:72, 48:144] @ b[24:120, 64:128] + a[40:104, 128:] @ b[80:144, 128:].T)


def test_a_dot_sees_the_buffer_as_it_was_at_to_tensor(device):
    a, b = small((64, 64), torch.float16, device), small((64, 64), torch.float16, device)
    c = Output((64, 64), device=device)
    kernels.overwritten[(1,)](a, b, c.tensor)
    a, b = a.float(), b.float()
    c.check(a @ b + b @ (b @ b).clamp(-4, 4))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.falls_back("cuda:90", match="not multi-buffered")
def test_elements_that_a_pipelined_copy_leaves_out_keep_their_contents(device, masked):
    a, b = small((64, 64), torch.float16, device), small((5, 64, 64), torch.float16, device)
    lengths, c = [40, 3, 64, 0, 17], Output((64, 64), device=device)
    kernels.leftovers[(1,)](a, b, c.tensor, torch.tensor(lengths, dtype=torch.int32, device=device), 5, masked)
    held, expected = a.float(), 0
    for block, length in zip(b, lengths):
        held[:length] = block[:length]
        expected += a.float() @ held
    c.check(expected)


@pytest.mark.parametrize("capacity", [1, 3])
def test_a_producer_feeds_two_roles_that_multiply(device, capacity):
    a, b = small((8, 128, 64), torch.float16, device), small((8, 64, 128), torch.float16, device)
    for steps in (0, 2, 8):
        c = Output((128, 128), device=device)
        kernels.roles[(1,)](a, b, c.tensor, steps, capacity)
        c.check((a[:steps].float() @ b[:steps].float()).sum(0))


@pytest.mark.parametrize(
    ("length", "by_columns"),
    [
        (144, False),
        (144, True),
        pytest.param(77, False, marks=pytest.mark.falls_back("cuda:90", match="is synchronous")),
    ],
)
def test_strided_operands_with_a_tail(device, length, by_columns):
    a, b = small((96, length), torch.float16, device), small((length, 64), torch.float16, device)
    if by_columns:
        a, b = a.T.contiguous().T, b.T.contiguous().T
    c = Output((64, 64), device=device)
    kernels.strided[(1,)](a, b, c.tensor, length, a.stride(), b.stride())
    c.check(a[32:].float() @ b.float())


@pytest.mark.falls_back("sim", "Ascend", match="serialised")  # the last step is never released
def test_a_gathering_producer_and_a_consumer_that_releases_late(device):
    a, b = small((64, 64), torch.float16, device), small((448, 64), torch.float16, device)
    indices, c = torch.randint(448, (448,), dtype=torch.int32).to(device), Output((64, 64), device=device)
    kernels.late_release[(1,)](a, b, c.tensor, indices, 7)
    c.check(a.float() @ b[indices[indices.long()].long()].float().view(7, 64, 64).sum(0))


def test_a_slot_that_is_read_into_registers_for_a_dot(device):
    a, b = small((4, 128, 64), torch.float16, device), small((64, 64), torch.float16, device)
    c = Output((128, 64), device=device)
    kernels.left_from_a_pipe[(1,)](a, b, c.tensor, 4)
    c.check(a.float().sum(0) @ b.float())


@pytest.mark.parametrize("how", ["reshape", "trans", "reduce"])
def test_a_buffer_that_is_read_into_registers_keeps_its_order(device, how):
    x, out = torch.randn(32, 64).to(device), Output(2048, device=device)
    kernels.rearranged[(1,)](x, out.tensor, 1, how)
    out.check({"reshape": x, "trans": x.T, "reduce": x - x.amax(0)}[how].flatten())


@limit("float8e4nv")
def test_a_conversion_that_feeds_both_parts_of_a_split_dot(device):
    a, b = small((64, 160), torch.float16, device), small((32, 160), torch.float8_e4m3fn, device)
    c = Output((64, 32), device=device)
    kernels.converted_left[(1,)](a, b, c.tensor, 0)
    c.check((a.float() - 1) @ b.float().T)


def test_a_dot_that_is_one_instruction_deep(device):
    a, b = small((3, 128, 16), torch.float16, device), small((3, 16, 32), torch.float16, device)
    c = Output((128, 32), device=device)
    kernels.one_instruction_deep[(1,)](a, b, c.tensor, 3)
    c.check(-(a.float() @ b.float()).sum(0))
