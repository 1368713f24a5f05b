"""
Compiling for Ascend
====================

Huawei's compiler runs on any x86 Linux machine, as far as the final IR with planned addresses. So with no NPU you
can learn whether a kernel fits, and simulate what that compiler made of it. Neither tells you its speed.
"""

import matplotlib.pyplot as plt
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


@triton.jit
def scaled_sum(x, y, out, n, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    for start in dsa.pipeline(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK, num_stages=STAGES):
        offsets = start + tl.arange(0, BLOCK)
        first = dsa.alloc([BLOCK], tl.float32, dsa.UB)
        second = dsa.alloc([BLOCK], tl.float32, dsa.UB)
        dsa.copy(x + offsets, first, [n - start])
        dsa.copy(y + offsets, second, [n - start])
        result = dsa.to_buffer(2 * dsa.to_tensor(first) + dsa.to_tensor(second))
        dsa.copy(result, out + offsets, [n - start])


x, y, out = torch.randn(30_000), torch.randn(30_000), torch.empty(30_000)
kernel = tle.compile(scaled_sum, x, y, out, 30_000, BLOCK=6144, STAGES=2, target="Ascend910B4")

# %%
# The memory plan
# ---------------
#
# ``memory`` and ``buffers`` come from the vendor compiler's own plan, so they count its temporaries and each
# stage of the pipeline.

print(kernel.memory)
planned = [buffer for buffer in kernel.buffers if buffer.space == "UB"]
assert 0 < kernel.memory["UB"] <= 192 * 1024

figure, axes = plt.subplots(figsize=(7, 2.4), layout="tight")
labels = [f"{buffer.name} (line {buffer.location.line}), {buffer.copies} x" for buffer in planned]
axes.barh(labels, [buffer.bytes * buffer.copies / 1024 for buffer in planned])
axes.axvline(192, color="C3")
axes.set(xlabel="KiB of UB; the chip has 192")

# %%
# When it does not fit
# --------------------
#
# The error is in bytes, names each buffer's line, and says by how much to shrink.

try:
    tle.compile(scaled_sum, x, y, out, 30_000, BLOCK=32768, STAGES=2, target="Ascend910B4")
except tle.CapacityError as error:
    assert (error.space, error.limit) == ("UB", 192 * 1024)
    print(str(error).replace(error.file, "kernels.py"))
else:
    raise AssertionError("it cannot have fitted")

# %%
# Is the compiled kernel right?
# -----------------------------
#
# That it compiles proves little. The simulator executes the final IR, with its addresses and its synchronisation,
# on poisoned memory.

with tle.target("sim:Ascend910B4"):
    scaled_sum[(2,)](x, y, out, 30_000, BLOCK=6144, STAGES=2)
torch.testing.assert_close(out, 2 * x + y)
