"""
A model from transformers
=========================

DeepSeek-V3.2 and GLM-5 use sparse attention: an *indexer* scores the earlier tokens, and each query attends only to the
best of them. One call makes such a model from transformers use :doc:`TLE's operators <../operators>` for both steps, so
that no tensor grows with queries times keys.

This page builds a tiny model with random weights. A real one would come from ``from_pretrained``.
"""

import copy

import matplotlib.pyplot as plt
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tle.integrations.transformers import use_sparse_attention

config = AutoConfig.for_model(
    "deepseek_v32",
    **dict(vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=2, first_k_dense_replace=2),
    **dict(num_attention_heads=4, num_key_value_heads=4, q_lora_rank=16, kv_lora_rank=32, v_head_dim=24),
    **dict(qk_nope_head_dim=16, qk_rope_head_dim=16, index_head_dim=32, index_n_heads=32, index_topk=6),
    **dict(initializer_range=0.2, pad_token_id=0, eos_token_id=None),
)
torch.manual_seed(0)
original = AutoModelForCausalLM.from_config(config)
model = use_sparse_attention(copy.deepcopy(original))

# %%
# The call changes the model in place, so we gave it a copy. The parameters stay as they are, and so do checkpoints.
# The operators run on the device that holds the model, which here is the CPU.
#
# Serve it
# --------
#
# ``generate`` works as before, with its cache, and gives the same tokens as transformers' own attention.

prompt = torch.arange(1, 13)[None]


def continuation(model):
    tokens = model.eval().generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=6, do_sample=False)
    return tokens[0, 12:].tolist()


print(continuation(model))
assert continuation(model) == continuation(original)

# %%
# Train it
# --------
#
# The attention operator has a backward pass, so an ordinary training loop works too. We teach the model to count.

counting = torch.arange(1, 33)[None]
optimiser, losses = torch.optim.AdamW(model.train().parameters(), lr=0.01), []
for _ in range(30):
    loss = model(counting, labels=counting, use_cache=False).loss
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    losses.append(loss.item())

print(continuation(model))
assert continuation(model) == [13, 14, 15, 16, 17, 18]

figure, axes = plt.subplots(figsize=(6, 2.4), layout="tight")
axes.plot(losses)
axes.set(xlabel="step", ylabel="loss")

# %%
# The choice of keys has no gradient, so this loop does not train the indexer, just as in transformers. The indexer has
# a loss of its own, :func:`tle.ops.indexer_loss`.
