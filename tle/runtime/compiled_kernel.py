"""One specialisation of a kernel, compiled for one target."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from tle.runtime.arguments import ArgumentError, Signature, misaligned
from tle.runtime.overlap import OverlapGuard
from tle_codegen.analysis.accesses import build_access_graph
from tle_codegen.analysis.graph import AccessGraph
from tle_codegen.compat.jit import Path
from tle_codegen.errors import LaunchError, Note
from tle_codegen.frontend.arguments import flatten_arguments
from tle_codegen.passes import expand_descriptors
from tle_codegen.target import Artifact, BufferReport, Grid, KernelSource, Launcher, Options, Target

_MAX_PROGRAMS_ON_AN_AXIS = 2**31 - 1


class CompiledKernel:
    """What :func:`tle.compile` and a launch return.

    Attributes:
        name: The kernel's name.
        target: The target's name, such as ``"cuda:90"``.
        asm: The text of each stage: ``tle``, ``linalg``, ``hivm``, ``ttir``, ``ttgir``, ``ptx``, ``amdgcn``.
        memory: The bytes used in each on-chip memory.
        buffers: For each buffer, its ``name``, ``location``, ``space`` and ``bytes``, its ``placement`` on
            this target, and the ``reason`` for that.
        remarks: What else the target did, each with a ``message`` and a ``location``.
    """

    def __init__(
        self,
        target: Target,
        source: KernelSource,
        artifact: Artifact,
        signature: Signature,
        options: Options,
        compile_unaligned: Callable[[Sequence[Any], frozenset[Path]], CompiledKernel],
    ) -> None:
        self.name = source.name
        self.target = target.name
        self.asm: dict[str, str] = artifact.asm
        self.memory: dict[str, int] = artifact.memory
        self.buffers: list[BufferReport] = artifact.buffers
        self.remarks: list[Note] = artifact.remarks
        self._target = target
        self._source = source
        self._artifact = artifact
        self._signature = signature
        self._types = types = signature.types
        self._options = options
        self._compile_unaligned = compile_unaligned
        self._unaligned: dict[frozenset[Path], CompiledKernel] = {}
        is_flat = all(isinstance(type, str) and not type.startswith("tensordesc") for type in types)
        self._positions = [index for index, type in enumerate(types) if type != "constexpr"] if is_flat else None

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.name} for {self.target}>"

    @cached_property
    def accesses(self) -> AccessGraph:
        """The access graph: every load, store, atomic and copy, as an offset from an argument."""
        return build_access_graph(expand_descriptors(self._source.function))

    def __getitem__(self, grid: Sequence[int]) -> Callable[..., None]:
        """Launches with all of the kernel's arguments, constexprs too.

        Raises ``TypeError`` for an argument that the kernel was not compiled for: another constant or dtype,
        or an integer that its type cannot hold. A pointer or an integer that is no longer a multiple of 16 gets
        a second kernel.
        """

        def launch(*values: Any) -> None:
            if len(values) != len(self._types):
                raise TypeError(f"{self.name} takes {len(self._types)} arguments, not {len(values)}")
            for check, value in zip(self._signature.checks, values):
                if complaint := check(value):
                    advice = f"launch it as {self.name}[grid](...), which compiles for the arguments that it gets"
                    raise ArgumentError(f"{self.name} was compiled for {complaint}; {advice}", self._source.location)
            paths = misaligned(self._signature.aligned, values)
            if paths and paths not in self._unaligned:
                self._unaligned[paths] = self._compile_unaligned(values, paths)
            self._unaligned.get(paths, self)._launch(self._checked_grid(grid), values)

        return launch

    @cached_property
    def _loaded(self) -> Launcher:
        return self._target.load(self._artifact, self._source)

    @cached_property
    def _launcher(self) -> Launcher:
        disjoint = self._artifact.aliasing.disjoint
        return (
            OverlapGuard(self._loaded, disjoint, self._target, self._source, self._options)
            if disjoint
            else self._loaded
        )

    def _flatten(self, values: Sequence[Any]) -> list[Any]:
        if self._positions is None:
            return flatten_arguments(self._types, values)
        return [values[position] for position in self._positions]

    def _launch(self, grid: Grid, values: Sequence[Any]) -> None:
        if all(grid):
            self._launcher(grid, self._flatten(values))

    def _checked_grid(self, grid: Sequence[int]) -> Grid:
        try:
            x, y, z = *map(operator.index, grid), *(1,) * (3 - len(grid))
        except (TypeError, ValueError):
            raise LaunchError(
                f"a grid is a tuple of up to three integers, not {grid!r}", self._source.location
            ) from None
        if min(x, y, z) < 0 or max(x, y, z) > _MAX_PROGRAMS_ON_AN_AXIS:
            raise LaunchError(f"each size of a grid must be from 0 to 2**31 - 1, not {grid!r}", self._source.location)
        return x, y, z

    # What host code written for stock Triton asks of a compiled kernel.

    @cached_property
    def _stock(self) -> Any:
        stand_in = SimpleNamespace(n_regs=1, n_spills=0, metadata=SimpleNamespace(name=self.name, shared=1))
        return getattr(self._loaded, "kernel", stand_in)

    def _init_handles(self) -> None:
        _ = self._stock

    n_regs = property(operator.attrgetter("_stock.n_regs"))
    n_spills = property(operator.attrgetter("_stock.n_spills"))
    metadata = property(operator.attrgetter("_stock.metadata"))
