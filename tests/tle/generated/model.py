"""What a generated kernel should compute, found by running its text as plain Python on NumPy.

It shares nothing with the compiler or the checker, so a fault of the front end shows as a disagreement too. It knows
only the calls that the generator writes, and raises ``Invalid`` for a kernel that has no one meaning.
"""

import itertools
import operator
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from . import tiles
from .case import OUTPUTS
from .context import is_float8
from .tiles import Buffer, Invalid, Pointer, Tile, common_dtype, defined, lanes_of, lanewise, require

_MAX_WHILE_TRIPS = 500


@lru_cache(maxsize=1)
def expected_outputs(case):
    try:
        with np.errstate(all="ignore"):
            return _run(case)
    except (ArithmeticError, AttributeError, LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise Invalid(f"{type(error).__name__}: {error}") from error


def _run(case):
    arguments = case.arguments(lambda dtype, values: Pointer(values.astype(np.float64), dtype))
    tl, dsa = Language(case.grid), Extension()
    names = {"tl": tl, "dsa": dsa, "tle": dsa}
    trips = itertools.count()
    names["go_on"] = lambda: require(next(trips) < _MAX_WHILE_TRIPS, "a loop never ends") is None
    # A vector scope runs twice, which a `with` cannot do.
    exec(case.source.replace("with tle.scope(", "for _ in tle.scope(").replace("while ", "while go_on() and "), names)
    for program in itertools.product(*map(range, case.grid)):
        tl.program = program
        names["kernel"](**arguments)
    require(all(pipe.is_drained() for pipe in dsa.pipes), "a pipe's ends take different steps")
    return {name: pointer.memory for name, pointer in arguments.items() if name.startswith(OUTPUTS)}


def _active(shape, mask):
    require(mask is None or mask.dtype == "bool", "a mask is not boolean")
    return np.broadcast_to(True if mask is None else defined(mask) != 0, shape)


def _reduction(function):
    return staticmethod(lambda tile, axis: tile.moved(lambda lanes: function(lanes, axis)))


def _sum(function):
    def add_up(tile, axis):
        tile.moved(lambda lanes: np.abs(lanes).sum(axis))  # then no partial sum is too large either
        return tile.moved(lambda lanes: function(lanes, axis))

    return staticmethod(add_up)


def _loop(*bounds, num_stages=None):
    return range(*bounds)


@dataclass(frozen=True)
class BlockPointer:
    base: Pointer
    shape: tuple
    strides: tuple
    offsets: tuple
    block_shape: tuple
    order: tuple

    def locate(self):
        indices = [index + int(offset) for index, offset in zip(np.indices(self.block_shape), self.offsets)]
        inside = np.all([(index >= 0) & (index < int(size)) for index, size in zip(indices, self.shape)], axis=0)
        return self.base + sum(index * stride for index, stride in zip(indices, self.strides)), Tile(inside, "bool")


class Choice:
    """Pointers that are each one of two, and are only read through."""

    def __init__(self, condition, if_true, if_false):
        self.shape, self.dtype = if_true.shape, if_true.dtype
        self.read = lambda active: np.where(condition, if_true.read(active), if_false.read(active))


class Language:
    """Stands in for ``triton.language``."""

    def __init__(self, grid):
        self.grid, self.program = grid, None
        for dtype in (*tiles.EXACT_LIMITS, *tiles.INTEGER_BITS):
            setattr(self, dtype, dtype)

    def program_id(self, axis):
        return self.program[axis]

    def num_programs(self, axis):
        return self.grid[axis]

    def arange(self, start, end):
        return Tile(np.arange(start, end), "int32")

    def full(self, shape, value, dtype):
        require(not lanes_of(value).shape, "a tensor is used as a scalar")
        return Tile(np.full(shape, lanes_of(value)), dtype)

    def load(self, pointer, mask=None, other=np.nan, boundary_check=(), padding_option=""):
        if isinstance(pointer, BlockPointer):
            return self.load(*pointer.locate(), other=0)
        active = _active(pointer.shape, mask)
        return Tile(np.where(active, pointer.read(active), lanes_of(other)), pointer.dtype)

    def store(self, pointer, value, mask=None):
        require(value.dtype == pointer.dtype, "dtypes are mixed")
        pointer.write(value.lanes, _active(pointer.shape, mask))

    def atomic_add(self, pointer, value, mask=None):
        Tile(64 * np.abs(value.lanes), value.dtype)  # then no order of the additions rounds
        return self._update(np.add, pointer, value, mask)

    def atomic_max(self, pointer, value, mask=None):
        return self._update(np.maximum, pointer, value, mask)

    def _update(self, function, pointer, value, mask):
        require(value.dtype == pointer.dtype, "dtypes are mixed")
        return Tile(pointer.update(function, value.lanes, _active(pointer.shape, mask)), pointer.dtype)

    def advance(self, pointer, steps):
        return replace(pointer, offsets=tuple(map(operator.add, pointer.offsets, steps)))

    def where(self, condition, if_true, if_false):
        require(condition.dtype == "bool", "a condition is not boolean")
        if isinstance(if_true, Pointer):
            return Choice(defined(condition) == 1, if_true, if_false)
        chosen = np.where(condition.lanes == 1, lanes_of(if_true), lanes_of(if_false))
        return Tile(np.where(np.isnan(condition.lanes), np.nan, chosen), common_dtype(if_true, if_false))

    def dot(self, left, right, acc=0, input_precision=None, allow_tf32=None, max_num_imprecise_acc=0, out_dtype=None):
        """The values must be exact in the least precision that the options allow, so that none changes the result."""
        require(len(left.shape) == len(right.shape) == 2, "a dot needs matrices")
        for operand in (left, right):
            operand.to("bfloat16" if input_precision == "bf16x3" else "float16")  # then tf32 holds it too
        is_narrow = is_float8(left.dtype) and is_float8(right.dtype)
        dtype = "int32" if not is_narrow and common_dtype(left, right) == "int8" else out_dtype or "float32"
        require(not is_narrow or max_num_imprecise_acc <= left.shape[1], "max_num_imprecise_acc exceeds the depth")
        largest = np.abs(left.lanes) @ np.abs(right.lanes) + np.abs(lanes_of(acc))
        Tile(largest, "float16" if is_narrow or dtype == "float16" else "float32")
        return Tile(left.lanes @ right.lanes, dtype) + acc

    def argmax(self, tile, axis):
        return Tile(defined(tile).argmax(axis), "int32")

    def gather(self, tile, indices, axis):
        require(np.all(defined(indices) >= 0), "an index is negative")
        return tile.moved(lambda lanes: np.take_along_axis(lanes, indices.lanes.astype(np.int64), axis))

    def broadcast_to(self, tile, shape):
        return tile.moved(lambda lanes: np.broadcast_to(lanes, shape))

    def reshape(self, tile, shape):
        return tile.moved(lambda lanes: lanes.reshape(shape))

    def permute(self, tile, order):
        return tile.moved(lambda lanes: lanes.transpose(order))

    def trans(self, tile):
        return self.permute(tile, (1, 0))

    def join(self, left, right):
        return Tile(np.stack([left.lanes, right.lanes], -1), common_dtype(left, right))

    def split(self, tile):
        require(tile.shape[-1] == 2, "only a pair can be split")
        return tile[..., 0], tile[..., 1]

    make_block_ptr = BlockPointer
    range = static_range = staticmethod(_loop)
    sum, cumsum, max, min = _sum(np.sum), _sum(np.cumsum), _reduction(np.max), _reduction(np.min)
    maximum, minimum, abs, floor, exp, sqrt = (
        staticmethod(lanewise(function)) for function in (np.maximum, np.minimum, np.abs, np.floor, np.exp, np.sqrt)
    )


def _window(shape, offsets, sizes, strides):
    index = []
    for whole, offset, size, stride in zip(shape, map(operator.index, offsets), sizes, strides, strict=True):
        require(offset >= 0 and offset + (size - 1) * stride < whole, "a window is out of bounds")
        index.append(slice(offset, offset + (size - 1) * stride + 1, stride))
    return tuple(index)


def _buffer_arithmetic(function):
    def apply(self, left, right, result):
        require(left.shape == right.shape == result.shape, "shapes are mixed")
        self.to_buffer(function(self.to_tensor(left), self.to_tensor(right)), bind_buffer=result)

    return apply


class Pipe:
    """With a slot for every step, the writer's scope can run to its end before the reader's begins."""

    def __init__(self, capacity, readers=None, **fields):
        def new_slot():
            buffers = {name: Buffer(np.full(ring.shape[1:], np.nan), ring.dtype) for name, ring in fields.items()}
            return SimpleNamespace(**buffers)

        self._slots = defaultdict(new_slot)
        self._writer = End(self._slots)
        self._readers = {name: End(self._slots, self._writer) for name in readers or [None]}

    def writer(self):
        return self._writer

    def reader(self, name=None):
        return self._readers[name]

    def is_drained(self):
        """Then no thread can have waited forever on a real ring."""
        return len({count for end in (self._writer, *self._readers.values()) for count in (end.taken, end.given)}) == 1


class End:
    def __init__(self, slots, writer=None):
        self._slots, self._writer = slots, writer
        self.taken = self.given = 0

    def acquire(self, step):
        require(int(step) == self.taken == self.given, "steps are out of order")
        self.taken += 1
        return self._slots[int(step)]

    def commit(self, step):
        require(int(step) == self.given == self.taken - 1, "steps are out of order")
        self.given += 1

    def wait(self, step):
        require(int(step) < self._writer.given, "a step is never committed")
        return SimpleNamespace(slot=self.acquire(step))

    release = commit


class Extension:
    """Stands in for ``tle`` and ``tle.dsa.ascend``."""

    UB, L1 = "UB", "L1"
    pipeline = parallel = staticmethod(_loop)

    def __init__(self):
        self.pipes = []

    def jit(self, function):
        return function

    def pipe(self, **arguments):
        self.pipes.append(Pipe(**arguments))
        return self.pipes[-1]

    def alloc(self, shape, dtype, space):
        return Buffer(np.full(shape, np.nan), dtype)

    def subview(self, buffer, offsets, sizes, strides):
        require(isinstance(buffer, Buffer), "only a buffer has views")
        return Buffer(buffer.lanes[_window(buffer.shape, offsets, sizes, strides)], buffer.dtype)

    def local_ptr(self, buffer, indices=None):
        whole = buffer.lanes if buffer.lanes.base is None else buffer.lanes.base
        offsets = (buffer.lanes.ctypes.data - whole.ctypes.data) // whole.itemsize
        for index, size, stride in zip(indices or np.indices(buffer.shape), buffer.shape, buffer.strides, strict=True):
            require(np.all((defined(index) >= 0) & (defined(index) < size)), "an index is out of bounds")
            offsets = offsets + defined(index) * stride
        return Pointer(whole.reshape(-1), buffer.dtype, offsets)

    def to_tensor(self, buffer):
        require(isinstance(buffer, Buffer), "only a buffer becomes a tensor")
        return Tile(buffer.lanes, buffer.dtype)

    def to_buffer(self, tile, space=None, bind_buffer=None):
        require(isinstance(tile, Tile), "only a tensor becomes a buffer")
        buffer = bind_buffer or self.alloc(tile.shape, tile.dtype, space)
        require((buffer.shape, buffer.dtype) == (tile.shape, tile.dtype), "types are mixed")
        buffer.lanes[...] = tile.lanes
        return buffer

    def copy(self, source, destination, extents=None, mask=None, other=None):
        if isinstance(source, BlockPointer):
            source, _ = source.locate()
        require((source.shape, source.dtype) == (destination.shape, destination.dtype), "types are mixed")
        box = np.zeros(source.shape, bool)
        box[tuple(slice(max(0, int(extent))) for extent in extents or ())] = True
        active = box & _active(source.shape, mask)
        if other is None:
            destination.write(source.read(active), active)
        else:
            destination.write(np.where(active, source.read(active), lanes_of(other)), box)

    def extract_slice(self, tile, offsets, sizes, strides):
        return tile[_window(tile.shape, offsets, sizes, strides)]

    def extract_element(self, tile, indices):
        ones = [1] * len(indices)
        return self.extract_slice(tile, indices, ones, ones).moved(np.squeeze)

    def insert_slice(self, tile, part, offsets, sizes, strides):
        require(part.shape == tuple(sizes), "shapes are mixed")
        lanes = tile.lanes.copy()
        lanes[_window(tile.shape, offsets, sizes, strides)] = part.lanes
        return Tile(lanes, common_dtype(tile, part))

    def scope(self, core_mode=None, role=None):
        for self._sub_vec_id in range(2 if core_mode == "vector" else 1):
            yield

    def sub_vec_id(self):
        return self._sub_vec_id

    def sync_block_set(self, sender, receiver, id):
        """Scopes run one after the other here, and the generator puts the sender first."""

    sync_block_wait = sync_block_set
    add, sub, mul = map(_buffer_arithmetic, (operator.add, operator.sub, operator.mul))
    max, min, div = (_buffer_arithmetic(lanewise(function)) for function in (np.maximum, np.minimum, tiles.quotient))
