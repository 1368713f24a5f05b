"""
Finding bugs with the checker
=============================

Kernels with buffers fail quietly: on a device they give plausible numbers, or hang. The checker runs a kernel on
CPU tensors and stops at the first thing that has no defined meaning. Each kernel here has one bug.
"""

import torch
import triton
import triton.language as tl

import tle
from tle import dsa


def expect(kind, kernel, grid, *arguments):
    try:
        with tle.target("check"):
            kernel[grid](*arguments)
    except tle.CheckError as error:
        assert error.kind == kind
        print(str(error).replace(error.file, "kernels.py"))
    else:
        raise AssertionError("the bug was missed")


# %%
# A whole tile copied past the end
# --------------------------------


@triton.jit
def overrun(x, out, n):
    start = tl.program_id(0) * 32
    tile = dsa.alloc([32], tl.float32, dsa.UB)
    dsa.copy(x + start + tl.arange(0, 32), tile, [n - start])
    dsa.copy(tile, out + start + tl.arange(0, 32))


x = torch.ones(50)
expect("out-of-bounds", overrun, (2,), x, torch.empty(50), 50)

# %%
# The same fault can be found without running anything. The proof takes no longer for a billion elements.

huge = torch.empty(10**9 + 1, device="meta")
report = tle.analysis.check_bounds(overrun, (triton.cdiv(len(huge), 32),), huge, huge, len(huge))
assert len(report.proved) == len(report.faulty) == 1
print(report.faulty[0].message)

# %%
# A tail that reaches the result
# ------------------------------
#
# Undefined elements may flow through arithmetic. They are a fault only at a store, an address or a branch, and the
# report says where they came from.


@triton.jit
def undefined_tail(x, out, n):
    tile = dsa.alloc([64], tl.float32, dsa.UB)
    dsa.copy(x + tl.arange(0, 64), tile, [n])
    tl.store(out, tl.sum(dsa.to_tensor(tile)))


expect("undefined-value", undefined_tail, (1,), x, torch.empty(1), 50)

# %%
# A promise that is false
# -----------------------
#
# ``dsa.parallel`` promises that a loop's iterations are independent, but each of these reads what the last one wrote.


@triton.jit
def not_parallel(x, n):
    for index in dsa.parallel(1, n):
        previous = tl.load(x + index - 1)
        tl.store(x + index, previous + 1)


expect("race", not_parallel, (1,), x, 50)

# %%
# A slot that is never released
# -----------------------------
#
# Here two *roles* run concurrently, and one signals to the other through a *pipe* of two slots, as
# :doc:`05_roles_by_hand` will show. The consumer never gives a slot back, so the producer cannot take its third step.


@triton.jit
def hangs(out):
    ring = tle.pipe(capacity=2, name="tiles")
    with tle.scope(role="producer"):
        for step in range(3):
            ring.writer().acquire(step)
            ring.writer().commit(step)
    with tle.scope(role="consumer"):
        for step in range(3):
            ring.reader().wait(step)
            tl.store(out + step, 1.0)


expect("deadlock", hangs, (1,), x)

# %%
# To check a whole program or test suite, set ``TLE_TARGET=check``. ``tle explain script.py`` adds the static
# verdicts, and each kernel's memory on every target.
