"""Checks at each launch that the tensors which the compiler took to be disjoint are so."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from typing import Any

import torch

from tle_codegen.errors import CompileError, InternalError, LaunchError, Note, attempt
from tle_codegen.target import IDENTICAL, OVERLAPPING, Grid, KernelSource, Launcher, Options, Target

_Pairs = tuple[tuple[int, int], ...]


class OverlapGuard:
    """A launcher that gives arguments which overlap a kernel of their own, compiled when it is first needed."""

    def __init__(
        self,
        launch: Launcher,
        disjoint: Collection[tuple[int, int]],
        target: Target,
        source: KernelSource,
        options: Options,
    ) -> None:
        self._launch = launch
        self._disjoint = sorted(disjoint)
        self._watched = {position for pair in disjoint for position in pair}
        self._target = target
        self._source = source
        self._options = options
        self._pointers = [position for position, (_, type) in enumerate(source.parameters) if type.startswith("*")]
        self._careful: dict[tuple[_Pairs, _Pairs], Launcher] = {}

    def __call__(self, grid: Grid, arguments: Sequence[Any]) -> None:
        violated = _overlapping(self._disjoint, self._watched, arguments)
        if not violated:
            return self._launch(grid, arguments)
        # The second kernel may rely on other pairs than the first, so it is told of all that overlap.
        pairs = _overlapping(combinations(self._pointers, 2), self._pointers, arguments)
        identical = tuple(pair for pair in pairs if _are_identical(*(arguments[position] for position in pair)))
        if (key := (pairs, identical)) not in self._careful:
            with attempt(self._target.name):
                careful = self._compile({OVERLAPPING: pairs, IDENTICAL: identical}, violated)
            self._careful[key] = careful
        self._careful[key](grid, arguments)

    def _compile(self, overlaps: Options, violated: _Pairs) -> Launcher:
        try:
            artifact = self._target.compile(self._source, {**self._options, **overlaps})
        except InternalError:
            raise
        except CompileError as error:
            names = [parameter.name for parameter in self._source.parameters]
            which = ", and ".join(f"`{names[first]}` overlaps `{names[second]}`" for first, second in violated)
            message = f"{which}, and {self._source.name} cannot be compiled for that on {self._target.name}"
            notes = [Note(error.message, error.location), *error.notes]
            raise LaunchError(f"{message}; pass a copy", self._source.location, notes) from None
        return self._target.load(artifact, self._source)


def _overlapping(pairs: Iterable[tuple[int, int]], positions: Iterable[int], arguments: Sequence[Any]) -> _Pairs:
    extents = {position: extent_of(arguments[position]) for position in positions}
    return tuple([(a, b) for a, b in pairs if extents[a][0] < extents[b][1] and extents[b][0] < extents[a][1]])


def _are_identical(first: Any, second: Any) -> bool:
    return (
        isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor) and first.data_ptr() == second.data_ptr()
    )


def extent_of(tensor: Any) -> tuple[int, int]:
    """The addresses from a tensor's first byte to past its last. A bare address may lead anywhere."""
    if not isinstance(tensor, torch.Tensor):
        return extent_of(tensor.base) if hasattr(tensor, "base") else (0, 1 << 64)
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return start, start + (last + 1) * tensor.itemsize
