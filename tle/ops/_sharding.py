"""How DTensor may divide each operator among ranks. Importing this module registers the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

#: The sharded dimension of some arguments, by name, and that of each result. Other arguments are replicated.
Layout = tuple[dict[str, int], list[int | Placement]]
Rule = Callable[[dict[str, Any]], Iterator[Layout]]
_SUM = Partial()


def _shard(dimension: int, names: str) -> dict[str, int]:
    return dict.fromkeys(names.split(), dimension)


def _divides(spec: Any, dimension: int) -> bool:
    """Tensors of different sizes are cut at matching places only if the cuts are even."""
    return bool(spec.shape[dimension] % spec.mesh.size() == 0)


def _rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(operator: Any, rule: Rule) -> None:
        names = [argument.name for argument in operator._schema.arguments]

        def strategies(*values: Any) -> list[tuple[list[Placement], list[Placement | None]]]:
            arguments, count = dict(zip(names, values)), len(operator._schema.returns)
            layouts: list[Layout] = [({}, [Replicate()] * count), *rule(arguments)]
            return [
                (
                    [Shard(result) if isinstance(result, int) else result for result in results],
                    [
                        None if not hasattr(value, "placements") else Shard(cut[name]) if name in cut else Replicate()
                        for name, value in arguments.items()
                    ],
                )
                for cut, results in layouts
            ]

        register_sharding(operator)(strategies)

    def decorate(rule: Rule) -> Rule:
        for name in operators:
            register(getattr(torch.ops.tle, name).default, rule)
        return rule

    return decorate


@_rule("sparse_mla", "sparse_mla_backward")
def _sparse_mla(arguments: dict[str, Any]) -> Iterator[Layout]:
    rows, is_backward = "q out lse d_out d_lse", "d_out" in arguments
    yield _shard(0, f"{rows} indices topk_length"), [0, _SUM, _SUM] if is_backward else [0] * 3
    heads = _shard(1, rows) | {"attn_sink": 0}
    if arguments["kv"].shape[1] == 1:
        yield heads, [1, _SUM, 0] if is_backward else [1] * 3
    elif _divides(arguments["kv"], 1):
        yield heads | _shard(1, "kv indices"), [1, 1, 0] if is_backward else [1] * 3


@_rule("sparse_flash_attention", "sparse_flash_attention_backward")
def _sparse_flash_attention(arguments: dict[str, Any]) -> Iterator[Layout]:
    rows, keys = "query query_rope out lse d_out d_lse", "key value key_rope"
    query, key = arguments["query"], arguments["key"]

    def results(of_queries: int, of_keys: int | Placement, of_sinks: int | Placement) -> list[int | Placement]:
        return [of_queries, of_keys, of_sinks] if "d_out" in arguments else [of_queries] * 3

    head, kv_head = query.ndim - 2, key.ndim - 2
    heads = _shard(head, rows) | {"sinks": 0}
    if key.shape[kv_head] == 1:
        yield heads, results(head, _SUM, 0)
    elif _divides(key, kv_head):
        yield heads | _shard(kv_head, keys) | {"indices": head}, results(head, kv_head, 0)
    if query.ndim == 4:
        batches = _shard(0, f"{rows} indices block_table query_lengths key_lengths")
        if arguments["block_table"] is None:
            yield batches | _shard(0, keys), results(0, 0, _SUM)
        else:
            yield batches, results(0, _SUM, _SUM)
        if not arguments["causal"] and arguments["query_lengths"] is None:  # or a token's position matters
            yield _shard(1, f"{rows} indices"), results(1, _SUM, _SUM)


@_rule("sparse_mla_decode")
def _decode(arguments: dict[str, Any]) -> Iterator[Layout]:
    yield _shard(0, "q indices topk_length extra_indices extra_topk_length"), [0, 0]
    yield _shard(1, "q indices extra_indices"), [1, 2]
    yield {"q": 2, "attn_sink": 0}, [2, 1]


@_rule("mqa_logits", "select_keys", "topk_indices")
def _selection(arguments: dict[str, Any]) -> Iterator[Layout]:
    yield _shard(0, "q weights starts ends scores"), [0]


@_rule("paged_mqa_logits")
def _paged_logits(arguments: dict[str, Any]) -> Iterator[Layout]:
    if _divides(arguments["q"], 0):
        yield _shard(0, "q weights context_lens block_table"), [0]


@_rule("lightning_indexer")
def _lightning_indexer(arguments: dict[str, Any]) -> Iterator[Layout]:
    if arguments["query"].ndim == 4:
        keys = "key" if arguments["block_table"] is None else "block_table"
        yield _shard(0, f"query weights query_lengths key_lengths {keys}"), [0, 0]


@_rule("indexer_loss", "indexer_loss_backward")
def _indexer_loss(arguments: dict[str, Any]) -> Iterator[Layout]:
    queries = _shard(0, "index_q weights q indices lse d_scores d_losses")
    yield queries, [0, _SUM, 0] if "d_scores" in arguments else [0, 0]


@_rule("merge_attention")
def _merge(arguments: dict[str, Any]) -> Iterator[Layout]:
    for dimension in range(1, arguments["lses"].ndim):
        yield _shard(dimension, "outs lses"), [dimension - 1] * 2
