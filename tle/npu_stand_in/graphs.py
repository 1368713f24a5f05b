"""``torch.npu.NPUGraph``: the operators and launches of a capture, run again on the same memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch.utils._pytree import tree_leaves

from tle.npu_stand_in.operators import run_on_cpu


class NPUGraph:
    """Work also runs while it is captured, to give later steps valid inputs. Its writes are undone at the end."""

    capturing: ClassVar[NPUGraph | None] = None

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._steps: list[Callable[[], object]] | None = None
        self._saved: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def capture_begin(self, *args: Any, **options: Any) -> None:
        if NPUGraph.capturing:
            raise RuntimeError("another graph is being captured")
        self._steps, NPUGraph.capturing = [], self

    def capture_end(self) -> None:
        NPUGraph.capturing = None
        for storage, contents in self._saved.values():
            storage[: contents.nbytes()].copy_(contents)
        self._saved.clear()

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("this graph has captured nothing")
        with torch.inference_mode():
            for step in self._steps:
                step()

    def pool(self) -> tuple[int, int]:
        return graph_pool_handle()

    def _add(self, step: Callable[[], object], written: Any) -> None:
        assert self._steps is not None
        self._steps.append(step)
        for storage in (tensor.untyped_storage() for tensor in _tensors_in(written)):
            if storage.data_ptr() not in self._saved:
                self._saved[storage.data_ptr()] = storage, storage.clone()


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


@contextmanager
def graph(npu_graph: NPUGraph, *args: Any, **options: Any) -> Iterator[None]:
    npu_graph.capture_begin()
    try:
        yield
    finally:
        npu_graph.capture_end()


def graph_pool_handle() -> tuple[int, int]:
    return 0, 0


def is_current_stream_capturing() -> bool:
    return NPUGraph.capturing is not None


def run_launch(launch: Callable[[], object], arguments: Sequence[Any]) -> None:
    if NPUGraph.capturing:
        NPUGraph.capturing._add(launch, arguments)
    launch()


def run_operator(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not NPUGraph.capturing:
        return run_on_cpu(op, args, kwargs)

    def replay() -> None:
        for kept, new in zip(_tensors_in(result), _tensors_in(run_on_cpu(op, args, kwargs))):
            kept.copy_(new)

    NPUGraph.capturing._add(replay, (args, kwargs) if op._schema.is_mutable else ())
    result = run_on_cpu(op, args, kwargs)
    return result
