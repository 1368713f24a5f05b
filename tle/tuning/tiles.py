"""Which sizes each of a kernel's open constexprs may take.

The kernel is read once with all of them at one size, and again with each one doubled. What changes in the access graph
shows what each is for, whatever it is called.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tle.runtime.bound_kernel import BoundKernel
from tle.tuning.space import Dot, Footprint, Sizes, TileSpace
from tle_codegen import ir
from tle_codegen.analysis import terms
from tle_codegen.analysis.bounds import launch_values
from tle_codegen.analysis.graph import Access, AccessGraph
from tle_codegen.analysis.recurrences import trip_count
from tle_codegen.analysis.terms import Apply, Const, Lane, Term
from tle_codegen.errors import CompileError, LaunchError, collect_warnings, suppress_refusals
from tle_codegen.location import Location

_PROBE_SIZES = (64, 16, 4)
#: No loop has so many stages by default.
_PROBED_STAGES = 3
_LARGEST_TILE = 1 << 16
#: What tensor cores and cube cores multiply at a time.
_SMALLEST_DOT = 16
#: For a number that orders programs and shapes no tile.
_GROUP_SIZES = (1, 4, 8, 16)


def derive_tiles(names: Sequence[str], bind: Callable[[Sizes], BoundKernel], grid: object) -> TileSpace:
    """``bind`` gives the launch with sizes for ``names``, and ``grid`` is the launch's."""
    errors: list[Exception] = []
    stages = _stage_names(names, bind)
    tiles, staged = [name for name in names if name not in stages], dict.fromkeys(stages, _PROBED_STAGES)
    for size in _PROBE_SIZES:
        with suppress_refusals(CompileError, LaunchError) as refusals, collect_warnings():
            space = _Derivation(tiles, lambda sizes: bind({**sizes, **staged}), grid, size).space()
            return replace(space, stages=stages)
        errors += refusals  # The probes may be too large for the kernel, or leave one of its loops no trips.
    raise errors[0]


def _stage_names(names: Sequence[str], bind: Callable[[Sizes], BoundKernel]) -> list[str]:
    """A count of stages cannot be probed at the size of a tile, so those are found first."""

    def counts(sizes: Sizes) -> list[int] | None:
        with suppress_refusals(CompileError, LaunchError), collect_warnings():
            ops = bind(sizes).source.function.walk()
            return [op.attrs[key] for op in ops for key in ("pipeline", "num_stages", "capacity") if op.attrs.get(key)]
        return None

    for size in _PROBE_SIZES:
        sizes = dict.fromkeys(names, size)
        if (probed := counts(sizes)) is not None and max(probed, default=0) < size - 1:
            return []
        few = {name: counts(sizes | {name: 2}) for name in names}
        stages = [name for name in names if few[name] and counts(sizes | {name: 3}) not in (None, few[name])]
        if stages or probed is not None:
            return stages
    return []


def _takes_stages(loop: ir.Operation) -> bool:
    is_innermost = not any(op.name == "scf.for" for op in loop.regions[0].walk())
    return is_innermost and not loop.attrs.get("num_stages") and loop.attrs.get("pipeline") in (None, 2)


def _dot_sizes(launch: BoundKernel) -> dict[Location | None, tuple[int, ...]]:
    """The rows, the columns and the bytes of the depth of each dot."""
    dots = (op for op in launch.source.function.walk() if op.name == "tt.dot")
    return {op.location: (*op.result.shape[-2:], op.named.left.shape[-1] * op.named.left.element.bytes) for op in dots}


def _powers_of_two(low: int, high: int) -> tuple[int, ...]:
    """From ``low`` to the first that reaches ``high``."""
    return tuple(1 << power for power in range(low.bit_length() - 1, (max(low, high) - 1).bit_length() + 1))


def _parameters_in(*roots: Term) -> set[str]:
    return {part.name for part in terms.parts(*roots) if isinstance(part, terms.Param)}


def _tiles(graph: AccessGraph) -> set[tuple[object, tuple[int, ...]]]:
    return {(access.location, access.shape) for access in graph.accesses}


def _trip_counts(graph: AccessGraph) -> dict[Location | None, Term]:
    return {loop.location: loop.count for loop in graph.loops}


def _program_orders(graph: AccessGraph) -> set[str]:
    """The quotients and remainders of program ids."""
    parts = terms.parts(*(access.offset for access in graph.accesses))
    divisions = [part for part in parts if isinstance(part, Apply) and part.op in ("div", "rem")]
    return {str(part) for part in divisions if any(isinstance(leaf, terms.ProgramId) for leaf in terms.parts(part))}


def _is_guarded(access: Access, axis: int) -> bool:
    """Whether a tile that hangs over the end of the axis is masked, wrapped or clamped."""

    def unguarded(term: Term) -> Sequence[Term]:
        return term.args if isinstance(term, Apply) and term.op not in ("rem", "min") else ()

    return Lane(axis) in terms.parts(access.mask) or Lane(axis) not in terms.parts(access.offset, inside=unguarded)


def _limits(access: Access, axis: int) -> list[Apply]:
    """The parts of the mask that bound the axis from above."""
    comparisons = [part for part in terms.conjuncts(access.mask) if isinstance(part, Apply) and part.op in ("lt", "le")]
    return [part for part in comparisons if [Lane(axis) in terms.parts(arg) for arg in part.args] == [True, False]]


class _Derivation:
    def __init__(self, names: Sequence[str], bind: Callable[[Sizes], BoundKernel], grid: object, size: int) -> None:
        self._bind, self._grid, self._size = bind, grid, size
        self._probe = dict.fromkeys(names, size)
        self._read_probes()
        # A size that shapes no tile may be what a loop steps through, and a loop of one trip or none is folded away.
        if outer := [name for name in names if _tiles(self._doubled[name]) == _tiles(self._graph)]:
            self._probe |= dict.fromkeys(outer, 4 * size)
            self._read_probes()
        self._values = launch_values(self._graph, self._launch.grid_sizes(grid), self._launch.values)
        loops = (op for op in self._launch.source.function.walk() if op.name == "scf.for")
        self._space = TileSpace(
            has_loop=any(map(_takes_stages, loops)),
            dots=list(self._dots()),
            programs=lambda sizes: math.prod(self._launch.grid_sizes(grid, sizes)),
        )
        self._smallest_tile = _SMALLEST_DOT if self._space.dots else 1

    def space(self) -> TileSpace:
        space, names = self._space, list(self._probe)
        space.nested = [
            (inner, outer) for inner in names for outer in names if self._loops(inner) & self._lengthened_loops(outer)
        ]
        space.sizes = {name: self._sizes(name) for name in names}
        for access in self._graph.accesses:
            scaling = tuple(name for name in names for found, _, _ in self._axes(name) if found is access)
            # Narrow values are widened to compute on.
            size = math.prod(access.shape) * max(4, access.element_bytes)
            space.footprints.append(Footprint(size / self._size ** len(scaling), scaling))
        return space

    def _read_probes(self) -> None:
        self._launch = self._bind(self._probe)
        self._graph = self._launch.graph
        doubled = {name: self._bind({**self._probe, name: 2 * size}) for name, size in self._probe.items()}
        self._doubled = {name: launch.graph for name, launch in doubled.items()}
        self._doubled_dots = {name: _dot_sizes(launch) for name, launch in doubled.items()}

    def _dots(self) -> Iterator[Dot]:
        for location, sizes in _dot_sizes(self._launch).items():
            grown = {name: dots.get(location, sizes) for name, dots in self._doubled_dots.items()}
            names = [tuple(name for name in grown if grown[name][axis] > size) for axis, size in enumerate(sizes)]
            scales = (size / Footprint(1, each).at(self._probe) for size, each in zip(sizes, names))
            yield Dot(*map(Footprint, scales, names))

    def _graph_with(self, name: str, size: int) -> AccessGraph:
        return self._bind({**self._probe, name: size}).graph

    def _axes(self, name: str) -> Iterator[tuple[Access, Access, int]]:
        """Each axis that grows with the size, in the access as probed and as doubled."""
        doubled = {(each.location, each.kind, each.base): each for each in self._doubled[name].accesses}
        for access in self._graph.accesses:
            twin = doubled.get((access.location, access.kind, access.base), access)
            yield from (
                (access, twin, axis) for axis, sizes in enumerate(zip(access.shape, twin.shape)) if sizes[0] < sizes[1]
            )

    def _loops(self, name: str) -> set[Location | None]:
        """Where the loops stand that step by the size."""
        probed, doubled = _trip_counts(self._graph), _trip_counts(self._doubled[name])
        changed = {location for location, count in probed.items() if str(count) != str(doubled.get(location))}
        return changed - self._lengthened_loops(name)

    def _lengthened_loops(self, name: str) -> set[Location | None]:
        """Where the loops stand that step through the size."""
        probed, doubled = (
            {location: self._at_corner(count, last=False) or 0 for location, count in _trip_counts(graph).items()}
            for graph in (self._graph, self._doubled[name])
        )
        return {location for location, count in doubled.items() if count > probed.get(location, 1)}

    def _grid_reads(self, name: str) -> bool:
        try:
            if callable(self._grid):
                self._grid({other: value for other, value in self._launch.arguments.items() if other != name})
        except KeyError:
            return True
        return self._grid_extent(name) > 1

    def _grid_extent(self, name: str) -> int:
        """Over how many elements the grid spreads the size: by how much it shrinks until one program takes them all."""
        programs = [math.prod(self._launch.grid_sizes(self._grid, {name: 1 << power})) for power in range(32)]
        return programs[0] // min(filter(None, programs), default=1)

    def _sizes(self, name: str) -> tuple[int, ...]:
        has_axes = any(self._axes(name))
        unrolled = len(self._graph.accesses) > len(self._doubled[name].accesses)
        if self._grid_reads(name) or self._loops(name) or unrolled:
            return self._splitting_sizes(name, has_axes, _LARGEST_TILE if unrolled else 1)
        if has_axes:
            return (self._covering_size(name),)
        if self._lengthened_loops(name) or _program_orders(self._graph) == _program_orders(self._doubled[name]):
            raise self._underivable(name, "it sizes no tile and orders no programs")
        return _GROUP_SIZES

    def _splitting_sizes(self, name: str, has_axes: bool, least_extent: int) -> tuple[int, ...]:
        """The grid or a loop takes as many steps as the size calls for."""
        outer = [outer for inner, outer in self._space.nested if inner == name]
        extents = [least_extent, *map(self._grid_extent, (name, *outer))]
        for loop in self._loops(name):
            count = self._at_corner(_trip_counts(self._graph)[loop], last=False)
            extents.append(_LARGEST_TILE if count is None else count * self._probe[name])
        if has_axes:
            sizes = _powers_of_two(self._smallest_tile, min(max(extents), _LARGEST_TILE))
            guarded = all(_is_guarded(access, axis) for access, _, axis in self._axes(name))
        else:
            sizes = _powers_of_two(1, max(extents))
            guarded = all(each.mask != terms.TRUE or len(each.path) > len(each.loops) for each in self._graph.accesses)
        if guarded:
            return sizes
        exact = self._exact_extent(name, has_axes)
        return tuple(size for size in sizes if exact % size == 0) or (exact & -exact,)

    def _exact_extent(self, name: str, has_axes: bool) -> int:
        """What a tile without a mask must divide."""
        extents = [max(1, self._grid_extent(name))] if self._grid_reads(name) else []
        if has_axes and (loops := self._loops(name)):
            counts = [count for loop, count in _trip_counts(self._graph_with(name, 1)).items() if loop in loops]
            extents += [self._at_corner(count, last) or 0 for count in counts for last in (False, True)]
            self._space.pinned_arguments |= _parameters_in(*counts)
        self._space.pins_grid = self._space.is_constrained = True
        if not any(extents):
            raise self._underivable(name, "its tiles have no mask, and what they must divide is unknown")
        return math.gcd(*extents)

    def _covering_size(self, name: str) -> int:
        """One tile takes the whole axis, so it must reach as far as any mask lets an element through."""
        self._space.is_constrained = True
        needed = []
        for probed, doubled, axis in self._axes(name):
            # A limit that happens to equal the tile is taken for a copy's clamp, but in one of the two probes only.
            reaches = [self._reach(access, axis) for access in (probed, doubled) if _limits(access, axis)]
            if None in reaches:
                raise self._underivable(name, "one tile covers its whole axis, whose length is read from memory")
            if reaches:
                needed.append(math.ceil(min(reach or 0 for reach in reaches) * self._size / probed.shape[axis]))
                parts = list(terms.parts(*_limits(probed, axis)))
                self._space.pinned_arguments |= _parameters_in(*parts)
                self._space.pins_grid |= any(isinstance(part, terms.ProgramId | terms.Trip) for part in parts)
        if not needed:
            raise self._underivable(name, "one tile covers its whole axis, and no mask says how long that is")
        return _powers_of_two(self._smallest_tile, max(needed))[-1]

    def _reach(self, access: Access, axis: int) -> int | None:
        """How many elements along the axis the mask would let through, were the tile endless."""
        reaches = []
        for limit in _limits(access, axis):
            moving, bound = limit.args
            size = Const(access.shape[axis])
            clamps: dict[Term, Term] = {
                part: next(arg for arg in part.args if arg != size)
                for part in terms.parts(bound)
                if isinstance(part, Apply) and part.op == "min" and size in part.args
            }
            start, second = (terms.substitute(moving, {Lane(axis): position}) for position in (0, 1))
            gap = terms.apply("add", terms.apply("sub", terms.substitute(bound, clamps), start), int(limit.op == "le"))
            count = trip_count(gap, terms.apply("sub", second, start))
            corners = [self._at_corner(count, last) for last in (False, True)]
            if None not in corners:
                reaches.append(max(corner or 0 for corner in corners))
        return min(reaches, default=None)

    def _at_corner(self, term: Term, last: bool) -> int | None:
        """The value in the first program and trip, or in the last."""
        point = self._values | {leaf: 0 for leaf in terms.parts(term) if isinstance(leaf, Lane | terms.SubVecId)}
        counts: dict[Term, Term] = {terms.ProgramId(axis): terms.NumPrograms(axis) for axis in range(3)}
        for leaf, count in (counts | {loop.trip: loop.count for loop in self._graph.loops}).items():
            if (steps := terms.evaluate(count, point) if last else 1) is not None:
                point[leaf] = max(0, steps - 1)
        return terms.evaluate(term, point)

    def _underivable(self, name: str, reason: str) -> LaunchError:
        message = f"autotuning cannot derive {name}: {reason}; pass it to the launch, or give `configs`"
        return LaunchError(message, self._launch.source.location)
