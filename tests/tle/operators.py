"""What the tests of ``tle.ops`` share."""

from contextlib import contextmanager
from unittest import mock

import torch

from tle.ops import _attend, _devices
from tle.ops._plans import plan_for


@contextmanager
def plans_for(target):
    """The operators choose the kernels and tiles of ``target``, wherever they run."""
    with mock.patch.object(_attend, "plan_on", lambda device, problem: plan_for(target, 16, problem)):
        with mock.patch.object(_devices, "target_for", lambda device: target):
            yield


def integers(values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def assert_near(actual, expected, tolerance=1e-2):
    """Infinities and NaN match, and the rest is within ``tolerance`` of the largest magnitude."""
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    largest = expected.nan_to_num(0, 0, 0).abs().max() if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=float(tolerance * largest), equal_nan=True)


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
