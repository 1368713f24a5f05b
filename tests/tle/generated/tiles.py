"""The values of the model: tiles of whole numbers, pointers and buffers.

Every lane is a float64, and NaN stands for an undefined one. A float that its dtype cannot hold exactly makes the
kernel invalid. So no result depends on rounding or on the order of a sum, and targets have to agree exactly.
"""

import operator

import numpy as np

#: Up to here, each float type holds every whole number.
EXACT_LIMITS = {"float8e5": 2**3, "float8e4nv": 2**4, "bfloat16": 2**8, "float16": 2**11, "float32": 2**24}
INTEGER_BITS = {"int8": 8, "uint8": 8, "int16": 16, "int32": 32, "int64": 64}


class Invalid(Exception):
    """The kernel has no one meaning."""


def require(condition, what):
    if not condition:
        raise Invalid(what)


def lanes_of(value):
    return value.lanes if isinstance(value, Tile) else np.asarray(value, np.float64)


def defined(value):
    lanes = lanes_of(value)
    require(not np.isnan(lanes).any(), "an undefined value is used")
    return lanes


def common_dtype(*values):
    dtypes = {value.dtype for value in values if isinstance(value, Tile)} or {"int32"}
    require(len(dtypes) == 1, "dtypes are mixed")
    return dtypes.pop()


def lanewise(function, result_dtype=None):
    def apply(*operands):
        dtype, arrays = common_dtype(*operands), [lanes_of(operand) for operand in operands]
        result = np.where(np.isnan(sum(arrays)), np.nan, function(*arrays))
        return Tile(result, result_dtype or dtype)

    return apply


def _on_integers(function):
    return lambda *arrays: function(*(np.nan_to_num(array).astype(np.int64) for array in arrays))


def _dividing(function):
    def divide(left, right):
        require(np.all(right != 0), "a division by zero")
        return function(left, right)

    return divide


def _operator(function):
    apply = lanewise(function)
    return apply, lambda right, left: apply(left, right)


quotient = _dividing(lambda left, right: np.trunc(left / right))


class Tile:
    def __init__(self, lanes, dtype):
        lanes = np.array(lanes, np.float64)
        require(not (np.abs(lanes) > EXACT_LIMITS.get(dtype, 2**52)).any(), f"a value is too large for {dtype}")
        if INTEGER_BITS.get(dtype, 64) < 64:
            lanes = (
                lanes - np.floor((lanes - np.iinfo(dtype).min) / 2 ** INTEGER_BITS[dtype]) * 2 ** INTEGER_BITS[dtype]
            )
        self.lanes, self.dtype, self.shape = lanes, dtype, lanes.shape

    def to(self, dtype):
        if self.dtype not in EXACT_LIMITS or dtype in EXACT_LIMITS:
            return Tile(self.lanes, dtype)
        result = Tile(np.trunc(self.lanes), dtype)
        require(np.array_equal(result.lanes, np.trunc(self.lanes), equal_nan=True), f"a float does not fit {dtype}")
        return result

    def moved(self, function):
        return Tile(function(self.lanes), self.dtype)

    def __getitem__(self, index):
        return self.moved(lambda lanes: lanes[index])

    def __index__(self):
        require(not self.shape, "a tensor is used as a scalar")
        return int(defined(self))

    def __bool__(self):
        return bool(self.__index__())

    __add__, __radd__ = _operator(np.add)
    __sub__, __rsub__ = _operator(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply)
    __truediv__, __rtruediv__ = _operator(_dividing(np.divide))
    __floordiv__, __rfloordiv__ = _operator(quotient)
    __mod__, __rmod__ = _operator(_dividing(np.fmod))
    __and__, __rand__ = _operator(_on_integers(operator.and_))
    __or__, __ror__ = _operator(_on_integers(operator.or_))
    __xor__, __rxor__ = _operator(_on_integers(operator.xor))
    __lshift__, __rshift__ = lanewise(_on_integers(operator.lshift)), lanewise(_on_integers(operator.rshift))
    __neg__ = lanewise(np.negative)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        lanewise(getattr(operator, name), "bool") for name in ("lt", "le", "gt", "ge", "eq", "ne")
    )


class Pointer:
    def __init__(self, memory, dtype, offsets=0):
        self.memory, self.dtype, self.offsets = memory, dtype, lanes_of(offsets)
        self.shape = self.offsets.shape

    def __add__(self, offsets):
        require(common_dtype(offsets) in INTEGER_BITS, "an offset is no integer")
        return Pointer(self.memory, self.dtype, self.offsets + lanes_of(offsets))

    def __getitem__(self, part):
        return Pointer(self.memory[part], self.dtype)

    def read(self, active):
        lanes = np.full(self.shape, np.nan)
        lanes[active] = self.memory[self._places(active)]
        return lanes

    def write(self, lanes, active):
        places = self._places(active)
        require(np.unique(places).size == places.size, "two lanes store to one place")
        self.memory[places] = defined(np.broadcast_to(lanes, self.shape)[active])

    def update(self, function, lanes, active):
        """The old values, which are undefined if several lanes meet."""
        places, old = self._places(active), self.read(active)
        operands = defined(np.broadcast_to(lanes, self.shape)[active])
        if function is np.add:
            largest = np.abs(self.memory[places]) + np.bincount(places, np.abs(operands), self.memory.size)[places]
            Tile(largest, self.dtype)  # then no order of the additions rounds
        function.at(self.memory, places, operands)
        self.memory[places] = Tile(defined(self.memory[places]), self.dtype).lanes
        return old if np.unique(places).size == places.size else old + np.nan

    def _places(self, active):
        places = defined(self.offsets[active]).astype(np.int64)
        require(np.all((places >= 0) & (places < self.memory.size)), "an access is out of bounds")
        return places


class Buffer:
    def __init__(self, lanes, dtype):
        self.lanes, self.dtype, self.shape = lanes, dtype, lanes.shape
        self.strides = [stride // lanes.itemsize for stride in lanes.strides]

    def read(self, active):
        return np.where(active, self.lanes, np.nan)

    def write(self, lanes, active):
        self.lanes[active] = lanes[active]
