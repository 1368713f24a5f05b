"""
Hints and autotuning
====================

A hint is advice for one target that never changes results, so a portable kernel can carry several.
"""

import warnings

import matplotlib.pyplot as plt
import torch
import triton
import triton.language as tl

import tle


@triton.jit
def softmax(x, out, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    inside = (rows < m) & (columns < n)
    tile = tl.load(x + rows * n + columns, inside, other=float("-inf"))  # @hint: shared_memory
    weights = tl.exp(tile - tl.max(tile, 1)[:, None])
    tl.store(out + rows * n + columns, weights / tl.sum(weights, 1)[:, None], inside)


x, out = torch.randn(2000, 400), torch.empty(2000, 400)
hopper = tle.compile(softmax, x, out, 2000, 400, ROWS=4, COLUMNS=512, target="cuda:90")
assert "cp.async" in hopper.asm["ptx"]
print(*(remark.message for remark in hopper.remarks), sep="\n")

# %%
# A misspelt or misplaced hint is not ignored in silence.


@triton.jit
def misspelt(x):
    tl.store(x, tl.load(x + 1))  # @hint: shared_memroy


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always", tle.KernelWarning)
    tle.compile(misspelt, x, target="cpu")
print(caught[0].message)
assert "did you mean 'shared_memory'" in str(caught[0].message)

# %%
# Let the tuner find the tiles
# ----------------------------
#
# With ``configs=[]``, ``tle.autotune`` reads from the kernel's accesses that ``COLUMNS`` must cover a row, and that
# ``ROWS`` only divides the work. It drops what does not fit or gives other results, and times the rest.

tuned = tle.autotune(configs=[], key=["m", "n"], cache_results=False)(softmax)
tuned[lambda meta: (triton.cdiv(2000, meta["ROWS"]),)](x, out, 2000, 400)
torch.testing.assert_close(out, x.softmax(1))
assert tuned.best_config.kwargs["COLUMNS"] == 512
print(tuned.best_config.kwargs)

timed = sorted((trial.config.kwargs["ROWS"], trial.milliseconds) for trial in tuned.trials if not trial.dropped)
figure, axes = plt.subplots(figsize=(6, 2.6), layout="tight")
axes.bar(range(len(timed)), [time for _, time in timed], tick_label=[rows for rows, _ in timed])
axes.set(xlabel="ROWS", ylabel="ms, where this page was built")
