"""
Tuning for Ascend
=================

You can tune a kernel for a 910B with no NPU. ``tle.estimate`` compiles it with Huawei's compiler, and times the
resulting instructions in a model of the chip. **Every time on this page is an estimate.** The model is good for
comparing forms of a kernel, and :doc:`the page on estimates <../estimates>` says how far to trust its times.

The kernel is the sparse attention of :doc:`02_plain_kernel`.
"""

import json
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import torch
import triton
import triton.language as tl

import tle
from tle import dsa


@triton.jit
def attention(q, kv, indices, out, scale, topk, BLOCK: tl.constexpr):
    columns = tl.arange(0, 128)[None, :]
    heads = (tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]) * 128 + columns
    query = dsa.alloc([128, 128], tl.float16, dsa.L1)
    dsa.copy(q + heads, query)
    peak, total = tl.full([128], -1e30, tl.float32), tl.zeros([128], tl.float32)
    result = tl.zeros([128, 128], tl.float32)

    for start in dsa.pipeline(0, topk, BLOCK, num_stages=3):
        slots = start + tl.arange(0, BLOCK)
        index = tl.load(indices + tl.program_id(0) * topk + slots, mask=slots < topk, other=-1)
        keys = dsa.alloc([BLOCK, 128], tl.float16, dsa.L1)
        dsa.copy(kv + index[:, None] * 128 + columns, keys, mask=index[:, None] >= 0, other=0.0)

        scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(keys)))
        scores = scores * scale + tl.where(index >= 0, 0.0, float("-inf"))[None, :]
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        result = tl.dot(weights.to(tl.float16), dsa.to_tensor(keys), result * decay[:, None])

    tl.store(out + heads, result / total[:, None])


# %%
# Find the busiest pipe
# ---------------------
#
# Launch the kernel inside ``tle.estimate``, with enough programs to fill the chip's 20 cube cores. The indices must be
# real, since they decide which copies the kernel makes.

q, kv, out = torch.randn(40, 128, 128).half(), torch.randn(8192, 128).half(), torch.empty(40, 128, 128)
arguments = q, kv, torch.randint(8192, (40, 2048), dtype=torch.int32), out, 128**-0.5, 2048

with tle.estimate(chip="Ascend910B4") as small_steps:
    attention[(40,)](*arguments, BLOCK=64)
print(small_steps)
assert max(small_steps.busy, key=small_steps.busy.get) == "global to UB"

# %%
# Each core has several *hardware pipes*, which are queues of instructions that run side by side. The report gives the
# share of the time for which each one works, and the lines that keep it busy.
#
# The cube is mostly idle, and the vector cores' loads are the limit. The gather has to load its rows. But the lines
# with dots load too, because each product reaches the vector cores through global memory. The second product is as
# large as ``result`` in every step, however few keys the step has. So fewer and larger steps should be faster.
#
# Try larger steps
# ----------------
#
# Inside ``tle.estimate``, an autotuner ranks its candidates by their estimates. A tile of 512 keys is too large for
# the chip's memories, but the scheduler cuts it to fit.

configs = [triton.Config({"BLOCK": size}) for size in (64, 512)]
tuned = tle.autotune(configs, key=["topk"], cache_results=False)(attention)
with tle.estimate(chip="Ascend910B4") as best:
    tuned[(40,)](*arguments)
for trial in tuned.trials:
    print(trial.config.kwargs, f"an estimated {trial.milliseconds * 1000:.0f} us")
assert tuned.best_config.kwargs["BLOCK"] == 512 and best.global_bytes < small_steps.global_bytes

# %%
# Read the timeline
# -----------------
#
# No pipe is busy all the time, so the pipes must be waiting for each other. ``save_trace`` writes a timeline that
# shows where. You would open it in `Perfetto <https://ui.perfetto.dev>`_, where each slice names its source line. Here
# we draw one cube core and one of its vector cores.

with tempfile.TemporaryDirectory() as folder:
    best.save_trace(Path(folder, "trace.json"))
    events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]

tracks = {(event["name"], event["tid"]): event["args"]["name"] for event in events if event["ph"] == "M"}
figure, axes = plt.subplots(figsize=(8, 3.2), layout="tight")
labels = []
for core, color in (("cube core", "C0"), ("vector core 0", "C1")):
    for track in (track for (kind, track), name in tracks.items() if kind == "process_name" and core in name):
        slices = [(event["ts"], event["dur"]) for event in events if event["ph"] == "X" and event["tid"] == track]
        axes.broken_barh(slices, (len(labels) - 0.4, 0.8), color=color, linewidth=0, antialiased=True)
        labels.append(f"{core}: {tracks['thread_name', track]}")
axes.set(xlabel="estimated time, us", yticks=range(len(labels)), yticklabels=labels)
axes.invert_yaxis()

# %%
# A trace holds only the first instructions of each core, and the track "left out" covers the rest.
#
# The cube works in bursts, and waits for the vector cores in between. They spend most of their time on the gather,
# since each short row costs a copy and some scalar work. No choice of tiles changes that. Only more arithmetic for each
# gathered row, as with wider rows or more heads, would keep the cube busier.
#
# :doc:`../ascend` lists what else makes a kernel fast or slow there, and what to do if its buffers do not fit.
