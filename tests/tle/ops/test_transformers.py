"""Small random models give what transformers' own code gives."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM

from operators import assert_near
from tle.integrations.transformers import use_sparse_attention

SIZES = {
    **{
        "vocab_size": 64,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "first_k_dense_replace": 2,
    },
    **{"num_attention_heads": 4, "num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 32, "v_head_dim": 24},
    **{"qk_nope_head_dim": 16, "qk_rope_head_dim": 16, "index_head_dim": 32, "index_n_heads": 32, "index_topk": 6},
    **{"initializer_range": 0.2, "pad_token_id": 0, "eos_token_id": None},
}


@pytest.fixture(params=["deepseek_v32", "glm_moe_dsa"])
def models(request):
    sharing = {"indexer_types": ["full", "shared"]} if request.param == "glm_moe_dsa" else {}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(request.param, **SIZES, **sharing))
    return copy.deepcopy(use_sparse_attention(copy.deepcopy(model))), model


def padded_batch():
    tokens, mask = torch.randint(1, 64, (2, 19)), torch.ones(2, 19, dtype=torch.long)
    mask[1, :5], mask[0, 9] = 0, 0
    return tokens, mask


@pytest.mark.parametrize("is_packed", [False, True])
def test_logits_and_gradients(models, is_packed):
    tokens, mask = padded_batch()
    keywords = {"attention_mask": mask}
    if is_packed:
        tokens, mask, bounds = tokens[:1], mask[:1] >= 0, torch.tensor([0, 11, 19], dtype=torch.int32)
        keywords = {"cu_seq_lens_q": bounds, "position_ids": torch.cat([torch.arange(11), torch.arange(8)])[None]}
    logits = [model(tokens, use_cache=False, **keywords).logits[mask.bool()] for model in models]
    assert_near(*logits, 1e-4)
    for part in logits:
        part.square().mean().backward()
    for ours, theirs in zip(*(model.parameters() for model in models), strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            assert_near(ours.grad, theirs.grad, 1e-3)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_greedy_tokens_with_padding_and_a_cache(models, cache):
    tokens, mask = padded_batch()
    options = {"attention_mask": mask, "max_new_tokens": 4, "do_sample": False, "cache_implementation": cache}
    assert torch.equal(*(model.eval().generate(tokens, **options) for model in models))


def test_a_hook_on_the_expanding_layer_counts(models):
    tokens, _ = padded_batch()
    for model in models:
        model.model.layers[0].self_attn.kv_b_proj.register_forward_hook(lambda layer, inputs, out: 2 * out)
    assert_near(*(model(tokens).logits for model in models), 1e-4)


def test_no_tensor_has_queries_times_keys(models):
    class Largest(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.elements = max(self.elements, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Largest() as largest, torch.no_grad():
        models[0](torch.randint(1, 64, (1, 2048)))
    assert largest.elements < 2048 * 2048


def test_attention_dropout_is_refused_in_training():
    config = AutoConfig.for_model("deepseek_v32", **SIZES, attention_dropout=0.1)
    with pytest.raises(NotImplementedError, match="no dropout"):
        use_sparse_attention(AutoModelForCausalLM.from_config(config)).train()(torch.ones(1, 8, dtype=torch.long))


def test_another_model_is_refused_by_name():
    config = AutoConfig.for_model(
        "llama", vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1
    )
    with pytest.raises(ValueError, match="not 'llama'"):
        use_sparse_attention(AutoModelForCausalLM.from_config(config))
