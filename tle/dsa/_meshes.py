"""Programs that work together: clusters, which reach each other's buffers, and barriers over a whole grid."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._pointers import PointedBuffer
from tle_codegen import ir
from tle_codegen.compat.language import Global

_MAX_CLUSTER = 8


@dataclass(frozen=True, init=False)
class device_mesh(Global):
    """A set of programs, made on the host and passed to a kernel as a ``tl.constexpr``.

    ``topology`` maps a level to its size, or to a list of ``(name, size)``. The level ``"block_cluster"`` is a cluster
    of up to 8 programs: the launch's grid then counts clusters along its first axis, and ``tl.program_id(0)`` still
    counts programs. The level ``"block"`` is the whole grid.
    """

    shape: tuple[int, ...]
    dim_names: tuple[str, ...]
    _levels: tuple[str, ...]

    def __init__(self, topology: Mapping[str, Any]) -> None:
        axes = [
            (level, *axis)
            for level, given in topology.items()
            for axis in ([(level, given)] if isinstance(given, int) else given)
        ]
        levels, names, sizes = zip(*axes) if axes and all(len(axis) == 3 for axis in axes) else ((), (), ())
        if not sizes or len(set(names)) < len(names) or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise ValueError(f"a mesh needs axes with different names and positive sizes, not {topology}")
        vars(self).update(shape=sizes, dim_names=names, _levels=levels)

    def __getitem__(self, index: Any) -> NoReturn:
        raise NotImplementedError("TLE does not provide FlagTree's slices of a mesh")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _use(generator: Any, mesh: Any) -> int:
    """Notes that the kernel runs on a mesh, and returns the size of its clusters: 0 if it has none."""
    if not isinstance(mesh, device_mesh):
        raise TypeError(f"expected a tle.device_mesh, not {describe(mesh)}")
    axes = list(zip(mesh._levels, mesh.shape))
    if other := next((level for level, size in axes if level not in ("block", "block_cluster") and size > 1), None):
        raise NotImplementedError(f"TLE does not provide meshes over several devices, and this has the level {other!r}")
    if "block_cluster" not in mesh._levels:
        return 0
    size = math.prod(size for level, size in axes if level == "block_cluster")
    if size > _MAX_CLUSTER or generator.context.cluster_size not in (0, size):
        raise ValueError(f"all clusters of a kernel have one size, of at most {_MAX_CLUSTER} programs, not {size}")
    generator.context.cluster_size = size
    return size


def _rank_at(mesh: device_mesh, places: tuple[int, ...]) -> int:
    rank = 0
    for name, level, size, place in zip(mesh.dim_names, mesh._levels, mesh.shape, places):
        if level != "block_cluster" and size > 1:
            raise ValueError(f"a place along {name!r} may be outside this cluster; give the program's number in it")
        if place >= size:
            raise IndexError(f"out of range: place {place} along {name!r}, which has size {size}")
        rank = rank * size + place
    return rank


@builtin
def shard_id(mesh: device_mesh, axis: str | int, _semantic: Any = None, _generator: Any = None) -> tl.tensor:
    """This program's place along an axis of the mesh, which is given by its name or its number."""
    _use(_generator, mesh)
    if isinstance(axis, str) and axis not in mesh.dim_names:
        raise ValueError(f"the mesh's axes are {list(mesh.dim_names)}, and {axis!r} is not one of them")
    axis = mesh.dim_names.index(axis) if isinstance(axis, str) else check.axis("axis", axis, mesh.ndim)
    # The programs of a cluster are neighbours, wherever its axes stand in the topology.
    order = sorted(range(mesh.ndim), key=lambda each: mesh._levels[each] == "block_cluster")
    inner, builder = math.prod(mesh.shape[each] for each in order[order.index(axis) + 1 :]), _semantic.builder
    place = builder.binary("divsi", builder.create_get_program_id(0), inner)
    return tl.tensor(builder.binary("remsi", place, mesh.shape[axis]), tl.int32)


@builtin
def distributed_barrier(mesh: device_mesh | None = None, _semantic: Any = None, _generator: Any = None) -> None:
    """Waits for every program of this cluster, or of the grid if the mesh has no clusters.

    Afterwards each sees what the others wrote before it, in buffers and in global memory. All programs of a grid must
    be able to run at once, or the launch raises a :class:`~tle.LaunchError`.
    """
    if mesh is None or _use(_generator, mesh):
        _semantic.builder.op("tle.cluster_barrier", size=0)  # The front end fills that in, once it is known.
    else:
        _semantic.debug_barrier()
        _semantic.builder.op("tle.grid_barrier")


@builtin
def remote(
    tensor: Any, shard_id: Any, scope: device_mesh | None = None, space: str = "cluster",
    _semantic: Any = None, _generator: Any = None,
) -> Any:  # fmt: skip
    """A buffer, or pointers into one, as another program of this cluster has it.

    Args:
        tensor: Pointers from ``local_ptr``, or a buffer, whose counterpart can then be given to ``local_ptr``.
        shard_id: That program's number in the cluster, which may be a run-time value, or its place along each axis.
        scope: The mesh, unless the kernel names it elsewhere.
        space: Always ``"cluster"``.
    """
    if space != "cluster":
        raise NotImplementedError(f"TLE does not provide remote memory in the space {describe(space)}")
    size = _MAX_CLUSTER if scope is None else _use(_generator, scope)
    if isinstance(shard_id, tuple) and scope:
        shard_id = _rank_at(scope, check.constants("shard_id", shard_id, scope.ndim, minimum=0))
    if isinstance(shard_id, int) and not 0 <= shard_id < size:
        raise IndexError(f"out of range: program {shard_id} of a cluster of {size}")
    if not isinstance(tensor, tl.tensor):
        own = PointedBuffer.of(_semantic, "tensor", tensor)
        return replace(own, _first=remote(own._first, shard_id, _semantic=_semantic, _generator=_generator))
    operands: list[ir.Value] = [tensor.handle, check.index(_semantic, "shard_id", shard_id)]
    return tl.tensor(_semantic.builder.value("tle.remote_ptr", operands, tensor.handle.type), tensor.type)
