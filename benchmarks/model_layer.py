"""One attention layer of DeepSeek-V3.2 at its true size on a GPU, with TLE's operators and with transformers' own code.

    python benchmarks/model_layer.py [--tokens N]

transformers' own layer runs at the longest power of two that fits, and TLE's at that length too.
"""

from __future__ import annotations

import argparse

import torch
from transformers import AutoConfig, AutoModel
from transformers.masking_utils import create_compression_mask
from triton.testing import do_bench

from tle.integrations.transformers import use_sparse_attention


def measure(title: str, model: torch.nn.Module, tokens: int) -> torch.Tensor:
    torch.manual_seed(0)
    hidden = torch.randn(1, tokens, model.config.hidden_size, device="cuda", dtype=torch.bfloat16)
    rotation = model.rotary_emb(hidden, torch.arange(tokens, device="cuda")[None])
    mask = create_compression_mask(model.config, hidden, None)

    def run() -> torch.Tensor:
        return model.layers[0].self_attn(hidden, rotation, mask)[0]

    torch.cuda.reset_peak_memory_stats()
    before, out = torch.cuda.memory_allocated(), run()
    peak = (torch.cuda.max_memory_allocated() - before) / 2**30
    print(f"| {title} | {tokens:,} | {do_bench(run, return_mode='median'):.1f} | {peak:.1f} |", flush=True)
    return out.float()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, default=32768)
    longest = tokens = parser.parse_args().tokens
    config = AutoConfig.for_model("deepseek_v32", num_hidden_layers=1, vocab_size=256, intermediate_size=128)
    with torch.device("cuda"):
        model = AutoModel.from_config(config, dtype=torch.bfloat16).eval()
    print(f"{torch.cuda.get_device_name()}\n\n| Layer | Tokens | ms | Peak GiB |\n|---|---|---|---|")
    while True:
        try:
            theirs = measure("transformers", model, tokens)
            break
        except torch.OutOfMemoryError:
            tokens //= 2
    ours = measure("TLE", use_sparse_attention(model), tokens)
    measure("TLE", model, longest)
    print(f"\nAt {tokens:,} tokens the results differ by {(ours - theirs).norm() / theirs.norm():.1e} of their norm.")


if __name__ == "__main__":
    main()
