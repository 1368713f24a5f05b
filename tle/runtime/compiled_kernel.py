"""One specialisation of a kernel, compiled for one target."""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from triton.runtime.jit import JITFunction

from tle.runtime import targets
from tle.runtime.arguments import ArgumentError, Signature, misaligned
from tle.runtime.overlap import OverlapGuard
from tle.runtime.stock_kernel import Assembly, announced, has_launch_hooks, on_stream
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
            It also answers for ``cubin``, ``sass``, ``hsaco`` and ``npubin``, which it does not list.
        memory: The bytes used in each on-chip memory.
        buffers: For each buffer, its ``name``, ``location``, ``space`` and ``bytes``, its ``placement`` on
            this target, and the ``reason`` for that.
        remarks: What else the target did, each with a ``message`` and a ``location``.
    """

    def __init__(
        self,
        kernel: JITFunction,
        target: Target,
        source: KernelSource,
        artifact: Artifact,
        signature: Signature,
        options: Options,
        compile_unaligned: Callable[[Sequence[Any], frozenset[Path]], CompiledKernel],
    ) -> None:
        self.name = source.name
        self.target = target.name
        self.asm: dict[str, str] = Assembly(artifact)
        self.memory: dict[str, int] = artifact.memory
        self.buffers: list[BufferReport] = artifact.buffers
        self.remarks: list[Note] = artifact.remarks
        self._kernel = kernel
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
        """Launches with all of the kernel's arguments, or with all but the constexprs. ``stream=`` picks a stream.

        Raises ``TypeError`` for an argument that the kernel was not compiled for: another constant or dtype,
        or an integer that its type cannot hold. A pointer or an integer that is no longer a multiple of 16 gets
        a second kernel.
        """
        return partial(self._launch_checked, grid)

    def _launch_checked(self, grid: Sequence[int], *given: Any, stream: Any = None) -> None:
        values, constants = list(given), self._signature.constants
        if len(values) + len(constants) == len(self._types):
            for position, constant in constants.items():
                values.insert(position, constant)
        if len(values) != len(self._types):
            raise TypeError(f"{self.name} takes {len(self._types)} arguments, not {len(values)}")
        for check, value in zip(self._signature.checks, values):
            if complaint := check(value):
                advice = f"launch it as {self.name}[grid](...), which compiles for the arguments that it gets"
                raise ArgumentError(f"{self.name} was compiled for {complaint}; {advice}", self._source.location)
        paths = misaligned(self._signature.aligned, values)
        if paths and paths not in self._unaligned:
            self._unaligned[paths] = self._compile_unaligned(values, paths)
        with on_stream(self.target, stream):
            self._unaligned.get(paths, self)._launch(self._checked_grid(grid), values)

    @cached_property
    def _loaded(self) -> Launcher:
        return self._target.load(self._artifact, self._source)

    @cached_property
    def _launcher(self) -> Launcher:
        launcher = self._loaded
        if disjoint := self._artifact.aliasing.disjoint:
            launcher = OverlapGuard(launcher, disjoint, self._target, self._source, self._options)
        return targets.npu_stand_in(launcher, self._source) if targets.npu_stand_in else launcher

    def _flatten(self, values: Sequence[Any]) -> list[Any]:
        if self._positions is None:
            return flatten_arguments(self._types, values)
        return [values[position] for position in self._positions]

    def _launch(self, grid: Grid, values: Sequence[Any]) -> None:
        if not all(grid):
            return None
        if not has_launch_hooks():
            return self._launcher(grid, self._flatten(values))
        with announced(self._kernel, self._stock, self.target, grid, values):
            return self._launcher(grid, self._flatten(values))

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
        digest = hashlib.sha256(repr((self.target, self.asm)).encode()).hexdigest()
        metadata = SimpleNamespace(name=self.name, shared=1, num_warps=self._options.get("num_warps", 4), hash=digest)
        counts = {"n_regs": 1, "n_spills": 0, "n_max_threads": 1}
        stand_in = SimpleNamespace(metadata=metadata, hash=digest, function=0, packed_metadata=(), **counts)
        return getattr(self._loaded, "kernel", stand_in)

    def _init_handles(self) -> None:
        _ = self._stock

    n_regs = property(operator.attrgetter("_stock.n_regs"))
    n_spills = property(operator.attrgetter("_stock.n_spills"))
    metadata = property(operator.attrgetter("_stock.metadata"))
    n_max_threads = property(operator.attrgetter("_stock.n_max_threads"))
    function = property(operator.attrgetter("_stock.function"))
    packed_metadata = property(operator.attrgetter("_stock.packed_metadata"))
    hash = property(operator.attrgetter("_stock.hash"))

    def run(self, x: int, y: int, z: int, stream: int, *arguments: Any) -> None:
        """Triton's lowest launch. The function, two kinds of metadata and two hooks come first, and are not used."""
        self._launch_checked((x, y, z), *arguments[5:], stream=stream)
