"""Sparse attention for the DeepSeek-V3.2 and GLM-5 models of transformers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from transformers.models.deepseek_v32 import modeling_deepseek_v32 as deepseek
from transformers.models.glm_moe_dsa import modeling_glm_moe_dsa as glm

from tle.ops._arguments import MAX_ROPE_WIDTH, MAX_WIDTH, require_indexer_size

__all__ = ["use_sparse_attention"]

Model = TypeVar("Model", bound=torch.nn.Module)
Rotation = tuple[torch.Tensor, torch.Tensor]


def use_sparse_attention(model: Model) -> Model:
    """Replaces the indexer and the attention of each layer, in place, and returns the model.

    The parameters, the cache and the checkpoints stay as they are. The model can still be trained, but not with
    attention dropout, and it no longer returns attention weights.

    Args:
        model: A model of type ``deepseek_v32`` or ``glm_moe_dsa``, in bfloat16, float16 or float32.
    """
    config: Any = getattr(model, "config", None)
    model_type = getattr(config, "model_type", type(model).__name__)
    if model_type not in ("deepseek_v32", "glm_moe_dsa"):
        raise ValueError(f"`model` must be of type 'deepseek_v32' or 'glm_moe_dsa', not {model_type!r}")
    for name, limit in (("kv_lora_rank", MAX_WIDTH), ("qk_rope_head_dim", MAX_ROPE_WIDTH)):
        if not 0 < getattr(config, name) <= limit:
            raise ValueError(f"the model's `{name}` must be 1 to {limit}, not {getattr(config, name)}")
    require_indexer_size("model.indexer", config.index_n_heads, config.index_head_dim)
    forwards: dict[type, Callable[..., Any]] = {
        deepseek.DeepseekV32Indexer: partial(_select, deepseek.apply_rotary_pos_emb),
        glm.GlmMoeDsaIndexer: partial(_select, glm.apply_rotary_pos_emb_interleave),
        deepseek.DeepseekV32Attention: partial(_attend, False),
        glm.GlmMoeDsaAttention: partial(_attend, True),
    }
    found = [(module, run) for module in model.modules() for kind, run in forwards.items() if isinstance(module, kind)]
    if not found:
        raise ValueError(f"`model` is a {type(model).__name__} with none of transformers' own {model_type} layers")
    for module, forward in found:
        # A module that Accelerate has placed on a device keeps its real `forward` under another name.
        setattr(module, "_old_forward" if hasattr(module, "_old_forward") else "forward", partial(forward, module))
    return model


@torch.no_grad()
def _select(
    rotate: Callable[..., Rotation],
    indexer: Any,
    hidden_states: torch.Tensor,
    q_resid: torch.Tensor,
    position_embeddings: Rotation,
    attention_mask: torch.Tensor,
    cache: Any = None,
    **kwargs: Any,
) -> torch.Tensor:
    """``attention_mask`` has a running count of the tokens that are no padding. Only those have keys here."""
    tokens, rope = hidden_states.shape[1], indexer.qk_rope_head_dim
    q = indexer.wq_b(q_resid).unflatten(-1, (-1, indexer.head_dim))
    k = indexer.k_norm(indexer.wk(hidden_states))[:, :, None]
    q[..., :rope], k[..., :rope] = rotate(q[..., :rope], k[..., :rope], *position_embeddings, unsqueeze_dim=2)
    k = deepseek.prepare_indexer_keys(k[:, :, 0], attention_mask, **kwargs)
    if cache is not None:
        k = cache.update_compressed_states(k, indexer.layer_idx, attention_mask, tokens)
    weights = indexer.weights_proj(hidden_states.to(indexer.weights_proj.weight.dtype)).float()

    counts = torch.atleast_2d(attention_mask)
    steps = counts[:, -tokens - 1 :].diff()  # 0 at padding, and over 1 where a packed sequence starts
    ends = torch.where(steps > 0, counts[:, -tokens:], 0).int()
    starts = torch.where(steps > 1, ends - 1, 0).cummax(1).values
    # The model's positive factors on the scores do not change their order.
    ranks = torch.ops.tle.select_keys(q, k.to(q.dtype), None, weights, starts, ends, indexer.index_topk)
    positions = torch.searchsorted(counts, ranks.flatten(1), right=True, out_int32=True).view_as(ranks)
    return torch.where(ranks < 0, -1, positions + (counts[0, 0] - 1).int())


def _matrix_of(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """A layer that is quantised, sharded, offloaded or has an adapter shows its matrix only when it is applied."""
    is_plain = type(layer) is torch.nn.Linear and type(layer.weight) is torch.nn.Parameter
    if is_plain and not (layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)):
        return layer.weight
    return layer(torch.eye(inputs.shape[-1], dtype=inputs.dtype, device=inputs.device)).T


def _attend(
    returns_indices: bool,
    attention: Any,
    hidden_states: torch.Tensor,
    position_embeddings: Rotation,
    attention_mask: torch.Tensor,
    cache: Any = None,
    position_ids: torch.Tensor | None = None,
    prev_topk_indices: torch.Tensor | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor | None, ...]:
    """All heads attend to the compressed rows. The matrix that expands those goes on the queries and the output."""
    if attention.training and attention.attention_dropout:
        raise NotImplementedError("sparse attention has no dropout; set the model's `attention_dropout` to 0")
    if hidden_states.dtype == torch.float64:
        raise TypeError("`model` must be in bfloat16, float16 or float32, not float64")
    rank, plain = attention.kv_lora_rank, attention.qk_nope_head_dim
    q_resid = attention.q_a_layernorm(attention.q_a_proj(hidden_states))
    q = attention.q_b_proj(q_resid).unflatten(-1, (-1, attention.qk_head_dim))
    compressed = attention.kv_a_proj_with_mqa(hidden_states)[:, :, None]
    q_rope, k_rope = deepseek.apply_rotary_pos_emb_interleave(
        q[..., plain:], compressed[..., rank:], *position_embeddings, unsqueeze_dim=2
    )
    k = attention.kv_a_layernorm(compressed[..., :rank])
    if cache is not None:
        cached = cache.update(k.transpose(1, 2), k_rope.transpose(1, 2), attention.layer_idx, kwargs=kwargs)
        k, k_rope = (rows.transpose(1, 2) for rows in cached)

    indices = prev_topk_indices
    if attention.indexer is not None:
        indices = attention.indexer(hidden_states, q_resid, position_embeddings, attention_mask, cache=cache, **kwargs)
    if indices is None:
        raise ValueError(f"layer {attention.layer_idx} shares a selection, but no earlier layer has made one")

    expansion = _matrix_of(attention.kv_b_proj, q_resid.new_empty(rank)).unflatten(
        0, (-1, plain + attention.v_head_dim)
    )
    query = torch.einsum("bshn,hnr->bshr", q[..., :plain], expansion[:, :plain])
    k, q_rope, k_rope = (tensor.to(q.dtype) for tensor in (k, q_rope, k_rope))
    # Unlike the public function, the registered operator also takes float32.
    arguments = query, k, None, indices[:, :, None], None, None, None, q_rope, k_rope, None, attention.scaling, 1, False
    out = torch.einsum("bshr,hvr->bshv", torch.ops.tle.sparse_flash_attention(*arguments)[0], expansion[:, plain:])
    return attention.o_proj(out.flatten(2)), None, *([indices] if returns_indices else [])
