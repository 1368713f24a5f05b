"""Pipes: rings of buffers between scopes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._buffer import Buffer, alloc, to_buffer
from tle_codegen import ir
from tle_codegen.compat.language import Composite
from tle_codegen.frontend.semantic import Semantic

_MAX_CAPACITY = 16


@dataclass(frozen=True, eq=False)
class Workspace(Composite):
    """Slots in global memory. A pipe's slot of one is a tensor of pointers."""

    base: tl.tensor
    capacity: int
    sizes: tuple[int, ...]

    def slot(self, semantic: Semantic, number: tl.tensor) -> tl.tensor:
        pointers, stride = self.base, 1
        for axis in reversed(range(len(self.sizes))):
            steps = semantic.mul(semantic.arange(0, self.sizes[axis]), stride, False)
            spread = semantic.builder.along(steps.handle, axis, self.sizes)
            pointers = semantic.add(pointers, tl.tensor(spread, tl.block_type(tl.int32, list(self.sizes))), False)
            stride *= self.sizes[axis]
        return semantic.add(pointers, semantic.mul(number, stride, False), False)


@builtin
def workspace(
    ptr: tl.tensor, capacity: int, shape: Any, dtype: tl.dtype | None = None, _semantic: Any = None
) -> Workspace:
    """Storage for a pipe's field in global memory: ``capacity`` contiguous slots of ``shape``, from ``ptr`` on.

    On an Ascend 910B, this is how the cube and the vector cores pass data.
    """
    check.scalar_pointer("ptr", ptr)
    base = ptr if dtype is None else _semantic.cast(ptr, tl.pointer_type(dtype))
    return Workspace(base, check.constants("capacity", capacity, 1)[0], check.constants("shape", shape))


@dataclass(frozen=True, eq=False)
class Slot(Composite):
    """One slot of a pipe. It has an attribute for each field."""

    _names: tuple[str, ...]
    _views: tuple[Buffer | tl.tensor, ...]

    def __getattr__(self, name: str) -> Any:
        if name not in self._names:
            raise AttributeError(f"the pipe has no field `{name}`; its fields are {list(self._names)}")
        return self._views[self._names.index(name)]


@dataclass(frozen=True, eq=False)
class Arrival(Composite):
    """What a reader's ``wait`` returns: it has the attributes ``slot`` and ``is_closed``."""

    slot: Slot
    is_closed: tl.tensor | tl.constexpr


@dataclass(frozen=True, eq=False)
class Pipe(Composite):
    """A ring of slots with one writer and one or more readers. :func:`tle.pipe` makes one."""

    handle: ir.Value
    capacity: int
    _readers: tuple[str, ...]
    _names: tuple[str, ...]
    _fields: tuple[Buffer | Workspace, ...]
    _is_one_shot: bool
    #: In a kernel that closes pipes, whether each slot holds the end.
    _flags: Buffer | None

    @builtin
    def writer(self, _semantic: Any = None) -> Writer:
        """The end that fills slots."""
        return Writer(self)

    @builtin
    def reader(self, name: str | None = None, fields: Any = None, _semantic: Any = None) -> Reader:
        """An end that reads slots. With several ``readers``, say which. ``fields`` names the only ones that it sees."""
        if name is None and len(self._readers) == 1:
            name = self._readers[0]
        if name not in self._readers:
            raise ValueError(f"the pipe's readers are {list(self._readers)}, and {describe(name)} is not one of them")
        names = self._names if fields is None else check.entries("fields", fields, None)
        if not set(names) <= set(self._names):
            raise ValueError(f"the pipe's fields are {list(self._names)}, and {describe(fields)} are not among them")
        seen = tuple(self._fields[self._names.index(field)] for field in names)
        return Reader(replace(self, _names=names, _fields=seen), name)

    def _emit(self, semantic: Semantic, name: str | None, step: Any, **attrs: str) -> Slot:
        if isinstance(step, int) and step < 0:
            raise ValueError(f"a pipe's steps count from 0, so {step} is not one")
        if name:
            semantic.builder.op(name, [self.handle, check.index(semantic, "step", step)], **attrs)
        number = self._slot_number(semantic, step)
        return Slot(self._names, tuple(_slot_of(semantic, field, number) for field in self._fields))

    def _slot_number(self, semantic: Semantic, step: Any) -> tl.tensor:
        number = semantic.builder.binary("remsi", check.index(semantic, "step", step), self.capacity)
        return semantic.to_tensor(0) if self.capacity == 1 else tl.tensor(number, tl.int32)

    def _commit(self, semantic: Semantic, step: Any, is_closed: bool) -> None:
        if self._is_one_shot:
            self._emit(semantic, "tle.pipe_acquire", step)
        if self._flags:
            flag = self._flags.slot(self._slot_number(semantic, step), _semantic=semantic)
            to_buffer(semantic.full([1], int(is_closed), tl.int32), bind_buffer=flag, _semantic=semantic)
        self._emit(semantic, "tle.pipe_commit", step)


def _slot_of(semantic: Semantic, field: Buffer | Workspace, number: tl.tensor) -> Buffer | tl.tensor:
    return field.slot(semantic, number) if isinstance(field, Workspace) else field.slot(number, _semantic=semantic)


@dataclass(frozen=True, eq=False)
class Writer(Composite):
    """The end of a pipe that fills slots. Steps count 0, 1, 2, ..., and step ``i`` uses slot ``i % capacity``."""

    _pipe: Pipe

    @builtin
    def acquire(self, step: Any, _semantic: Any = None) -> Slot:
        """Waits until every reader has released the slot's earlier contents, and returns the slot."""
        return self._pipe._emit(_semantic, None if self._pipe._is_one_shot else "tle.pipe_acquire", step)

    @builtin
    def commit(self, step: Any, _semantic: Any = None) -> None:
        """Hands the slot to the readers, with all else that this thread has written."""
        self._pipe._commit(_semantic, step, is_closed=False)

    @builtin
    def close(self, step: Any, _semantic: Any = None, _generator: Any = None) -> None:
        """Takes a step that holds no data, for which a reader's ``wait(step).is_closed`` is true."""
        if self._pipe._is_one_shot:
            raise ValueError("a `one_shot` pipe cannot be closed")
        _generator.context.closes_pipes = True
        self.acquire(step, _semantic=_semantic)
        self._pipe._commit(_semantic, step, is_closed=True)


@dataclass(frozen=True, eq=False)
class Reader(Composite):
    """An end of a pipe that reads slots. Until it releases one, it may also use the slot as scratch."""

    _pipe: Pipe
    _name: str

    @builtin
    def wait(self, step: Any, _semantic: Any = None) -> Arrival:
        """Waits until the writer has committed this step. The result's ``slot`` holds the fields."""
        slot, flags = self._pipe._emit(_semantic, "tle.pipe_wait", step, reader=self._name), self._pipe._flags
        if flags is None:
            return Arrival(slot, tl.constexpr(False))
        builder, flag = _semantic.builder, flags.slot(self._pipe._slot_number(_semantic, step), _semantic=_semantic)
        return Arrival(
            slot, tl.tensor(builder.compare("ne", builder.create_unsplat(builder.to_tensor(flag.handle)), 0), tl.int1)
        )

    @builtin
    def release(self, step: Any, _semantic: Any = None) -> None:
        """Gives the slot back."""
        self._pipe._emit(_semantic, None if self._pipe._is_one_shot else "tle.pipe_release", step, reader=self._name)


@builtin
def pipe(
    *,
    capacity: int,
    scope: str = "cta",
    name: str | None = None,
    readers: Any = None,
    one_shot: Any = False,
    _semantic: Any = None,
    _generator: Any = None,
    **fields: Any,
) -> Pipe:
    """A ring of ``capacity`` slots, all free at first.

    Args:
        capacity: From 1 to 16.
        scope: Always ``"cta"``: a pipe connects the scopes of one program.
        name: For error messages.
        readers: The names of the readers, if there are several. Each must release every slot.
        one_shot: Each slot is filled once and never given back, so it needs no ``acquire`` and no ``release``.
        fields: The storage: buffers whose first dimension is ``capacity``, or workspaces. A pipe may have none.
    """
    if not isinstance(capacity, int) or not 1 <= capacity <= _MAX_CAPACITY:
        raise ValueError(
            f"`capacity` must be a compile-time integer from 1 to {_MAX_CAPACITY}, not {describe(capacity)}"
        )
    if not isinstance(one_shot, int):  # A field may have this name.
        one_shot, fields = False, {"one_shot": one_shot, **fields}
    if scope != "cta":
        raise ValueError(f"`scope` must be 'cta', not {describe(scope)}")
    names = ("reader",) if readers is None else check.entries("readers", readers, None)
    if not all(isinstance(reader, str) for reader in names) or len(set(names)) < len(names):
        raise ValueError(f"`readers` must hold different names, not {describe(readers)}")
    for label, field in fields.items():
        if hasattr(Slot, label):
            raise ValueError(f"a field cannot be called `{label}`")
        shape = field.handle.shape if isinstance(field, Buffer) else ()
        if isinstance(field, Workspace):
            shape = (field.capacity, *field.sizes)
        if len(shape) < 2 or shape[0] != capacity:
            raise TypeError(f"the field `{label}` must be a buffer of shape [{capacity}, ...], not {describe(field)}")
        if isinstance(field, Buffer):
            field.handle.name = field.handle.name or (f"{name}.{label}" if name else label)
    _generator.context.has_pipes = True
    is_closable = _generator.context.closes_pipes and not one_shot
    flags = alloc((capacity, 1), tl.int32, _semantic=_semantic) if is_closable else None
    buffers = [field.handle for field in (*fields.values(), flags) if isinstance(field, Buffer)]
    handle = _semantic.builder.value(
        "tle.pipe", buffers, ir.PipeType(), capacity=capacity, name=name or "", readers=names
    )
    return Pipe(handle, capacity, names, tuple(fields), tuple(fields.values()), bool(one_shot), flags)
