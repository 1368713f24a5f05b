"""Every operator as PyTorch sees it: checked arguments, opcheck, torch.compile and CUDA graphs."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tle
from helpers import random
from operators import deterministic, integers

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
DIFFERENTIABLE = {
    "sparse_mla": ("q", "kv", "attn_sink"),
    "sparse_flash_attention": ("query", "key", "value"),
    "indexer_loss": ("index_q", "index_k", "weights"),
    "merge_attention": ("outs", "lses"),
}


@pytest.fixture(autouse=True)
def narrow_rows(strict, monkeypatch):
    """On Hopper, the gradients of rows of 32 elements fall back to registers."""
    if torch.cuda.is_available():
        monkeypatch.delenv("TLE_STRICT")


def arguments_of(name, device="cpu"):
    q, kv, weights = random((2, 16, 32), BF16), random((16, 1, 32), BF16), random((2, 16))
    indices, rows = torch.randint(-2, 16, (2, 1, 16), dtype=torch.int32), random((2, 8, 1, 512), BF16)
    bounds, cache = dict(starts=integers([0, 3]), ends=integers([16, 9])), torch.randint(100, (2, 8, 1, 584)).byte()
    indexer = dict(q=q, k=kv[:, 0], k_scale=None, weights=weights, **bounds)
    paging = dict(context_lens=integers([[9], [16]]), block_table=integers([[0, 1], [1, 0]]), max_context_len=16)
    attention = dict(q=q, kv=kv, indices=indices, sm_scale=0.2)
    arguments = {
        "mqa_logits": indexer,
        "paged_mqa_logits": dict(q=q.to(E4M3)[:, None], kv_cache=cache[..., :36] // 2, weights=weights, **paging),
        "topk_indices": dict(scores=weights, k=4, **bounds),
        "select_keys": dict(**indexer, topk=4),
        "lightning_indexer": dict(query=q[None], key=kv[None], weights=weights[None], sparse_count=4),
        "quantize_kv": dict(kv=rows, format="v4"),
        "dequantize_kv": dict(cache=cache, format="v4"),
        "store_kv": dict(cache=cache, slots=integers([9, -1]), kv=rows[0, :2], format="v4"),
        "sparse_mla_decode": dict(q=rows.transpose(1, 2), k_cache=cache, indices=indices, sm_scale=0.05),
        "sparse_mla": dict(**attention, d_v=32, attn_sink=weights[0]),
        "sparse_flash_attention": dict(
            query=q[None], key=kv[None], value=-kv[None], sparse_indices=indices[None], scale_value=0.2
        ),
        "indexer_loss": dict(index_q=q, index_k=kv[:, 0], weights=weights / 16, **attention, lse=weights),
        "merge_attention": dict(outs=q, lses=weights),
    }[name]
    return {
        key: value.to(device, copy=True).requires_grad_(key in DIFFERENTIABLE.get(name, ()))
        if torch.is_tensor(value)
        else value
        for key, value in arguments.items()
    }


def call(name, arguments):
    """The results. Those of ``store_kv`` are in its cache."""
    results = getattr(tle.ops, name)(**arguments)
    return [arguments["cache"].clone()] if results is None else tree_leaves(results)


def with_gradients(results, name, arguments):
    inputs = [arguments[key] for key in DIFFERENTIABLE.get(name, ())]
    return [*results, *(torch.autograd.grad(results[0].square().sum(), inputs) if inputs else ())]


@pytest.mark.parametrize("name", tle.ops.__all__)
def test_each_tensor_is_refused_by_name(name):
    arguments = arguments_of(name)
    for number, (key, tensor) in enumerate(arguments.items()):
        if torch.is_tensor(tensor):
            for wrong in [tensor.double(), "text", *([tensor[None, None], tensor.to("meta")] if number else [])]:
                with pytest.raises((TypeError, ValueError), match=f"`{key}`"):
                    call(name, arguments | {key: wrong})


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("topk_indices", {"k": -1}, "`k` must not be negative"),
        ("select_keys", {"topk": 2.0}, "`topk` must be an int"),
        ("mqa_logits", {"q": torch.zeros(2, 16, 32).to(E4M3), "k": torch.zeros(9, 32).to(E4M3)}, "`k_scale`"),
        ("mqa_logits", {"q": torch.zeros(2, 129, 32).half()}, "`q` must have 1 to 128 heads"),
        ("lightning_indexer", {"layout_key": "TND"}, "`layout_key`"),
        ("quantize_kv", {"format": "v5"}, "`format` must be 'v3.2' or 'v4'"),
        ("dequantize_kv", {"format": "v3.2"}, r"`cache` must have shape \[pages, page_size, 1, 656\]"),
        ("sparse_mla_decode", {"k_cache": torch.zeros(2, 8, 1, 600).byte()[..., :584]}, "`k_cache` must be contiguous"),
        ("sparse_mla_decode", {"extra_topk_length": integers([1, 2])}, "`extra_k_cache` must be a tensor"),
        ("merge_attention", {"outs": [torch.zeros(2, 4), torch.zeros(3, 4)]}, "`outs` must have shape"),
    ],
)
def test_other_arguments_are_refused_by_name(name, change, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        call(name, arguments_of(name) | change)


class Recorder(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "tle":
            self.operator, self.arguments = operator, args
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("name", tle.ops.__all__)
def test_opcheck_and_torch_compile(name):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    arguments = arguments_of(name, device)
    with Recorder() as recorder:
        results = call(name, arguments)
    with deterministic():
        torch.compiler.reset()
        compiled = torch.compile(call, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
        both = [with_gradients(each, name, arguments) for each in (compiled(name, arguments), results)]
        is_fused = device == "cuda" and name == "merge_attention"  # Inductor reorders the sums of its gradient.
        torch.testing.assert_close(*both, **{} if is_fused else {"rtol": 0, "atol": 0})
        # PyTorch's test of the schema multiplies the arguments, which it cannot do in e4m3.
        checks = ["test_faketensor", "test_autograd_registration", "test_aot_dispatch_dynamic"]
        checks += [] if name == "paged_mqa_logits" else ["test_schema"]
        torch.library.opcheck(recorder.operator, recorder.arguments, test_utils=checks)


@pytest.mark.parametrize("name", sorted({*tle.ops.__all__} - {"sparse_flash_attention", "lightning_indexer"}))
def test_no_queries(name):
    kept = {"k", "kv_cache", "k_cache", "index_k", "attn_sink", *(["kv"] if "_kv" not in name else [])}
    arguments = {
        key: value if key in kept or not torch.is_tensor(value) else value[:, :0] if "merge" in name else value[:0]
        for key, value in arguments_of(name).items()
    }
    assert not any(result.any() for result in with_gradients(call(name, arguments), name, arguments))


@pytest.mark.parametrize("name", ["mqa_logits", "sparse_mla_decode"])
def test_a_missing_backward_pass_raises(name):
    arguments = arguments_of(name, "cuda" if torch.cuda.is_available() else "cpu")
    arguments["q"].requires_grad_()
    with pytest.raises(NotImplementedError, match=f"tle.ops.{name} has no backward pass"):
        call(name, arguments)[0].sum().backward()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", tle.ops.__all__)
def test_in_a_cuda_graph(name):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with deterministic(), torch.cuda.stream(stream):
        arguments = arguments_of(name, "cuda")
        with_gradients(call(name, arguments), name, arguments)
        with torch.cuda.graph(graph, stream=stream):
            replayed = with_gradients(call(name, arguments), name, arguments)
        for old, new in zip(arguments.values(), arguments_of(name, "cuda").values()):
            if torch.is_tensor(old):
                old.detach().copy_(new)
        graph.replay()
        torch.testing.assert_close(replayed, with_gradients(call(name, arguments), name, arguments), rtol=0, atol=0)
