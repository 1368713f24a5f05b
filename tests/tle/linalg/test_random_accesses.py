"""Random addresses and masks: the boxes and rows of the CPU against the checker, which goes element by element."""

import math
import random

import pytest
import torch

from raw_ir import run_on_cpu_and_checker
from tle_codegen import ir
from tle_codegen.location import Location
from tle_codegen.passes import simplify

#: More than any offset's magnitude.
REACH = 1 << 16
ACCESSES, MOST_LANES = 6, 6**3
PREDICATES = ["slt", "sle", "sgt", "sge", "eq", "ne", "ult", "uge"]


class Generator(ir.Builder):
    """Its function takes data, a place for what is loaded, a place for each store, and small integers."""

    def __init__(self, seed):
        super().__init__(ir.Block([ir.PointerType(ir.I32)] * 4), Location(__file__, 1))
        self.random = random.Random(seed)
        self.data, self.loaded, self.stored, self.numbers = self.block.args

    def at(self, base, offsets):
        base = base if base.shape else self.splat(base, offsets.shape)
        return self.value("tt.addptr", [base, offsets], base.type)

    def load(self, pointers, *mask_and_other):
        return self.value("tt.load", [pointers, *mask_and_other], ir.shaped(pointers.shape, ir.I32))

    def scalar(self):
        if self.random.random() < 0.5:
            return self.constant(self.random.randint(-2, 5))
        return self.load(self.at(self.numbers, self.constant(self.random.randrange(MOST_LANES))))

    def lanes(self, shape):
        return self.reshape(self.arange(0, math.prod(shape)), shape)

    def moved(self, make, shape):
        """What ``make`` gives for some other shape, brought to this one."""
        rank, how = len(shape), self.random.choice(["broadcast", "trans", "reshape", "slice"])
        if how == "broadcast":
            return self.broadcast(make([self.random.choice([1, size]) for size in shape]), shape)
        if how == "trans":
            order = self.random.sample(range(rank), rank)
            return self.trans(make([shape[order.index(axis)] for axis in range(rank)]), order)
        if how == "reshape":
            return self.reshape(make(self.random.choice([[math.prod(shape)], [1, *shape], shape[::-1]])), shape)
        steps = [self.random.choice([0, 1, 1, 2]) for _ in shape]
        whole = [(size - 1) * step + 1 + self.random.randrange(2) for size, step in zip(shape, steps)]
        return self.extract_slice(make(whole), [self.binary("maxsi", self.scalar(), -9) for _ in shape], shape, steps)

    def index(self, shape, depth):
        choice, uniform = self.random.random(), self.splat(self.scalar(), shape)
        if depth == 0:
            axis = self.random.randrange(len(shape))
            line = self.arange(0, shape[axis])
            line = self.load(self.at(self.numbers, self.binary("andi", line, 63))) if choice < 0.1 else line
            return uniform if choice > 0.85 else self.along(line, axis, shape)
        if choice < 0.25:
            return self.moved(lambda other: self.index(other, depth - 1), shape)
        inner = self.index(shape, depth - 1)
        if choice < 0.65:
            return self.binary(self.random.choice(["addi", "addi", "subi"]), inner, self.index(shape, depth - 1))
        if choice < 0.85:
            return self.binary(self.random.choice(["muli", "addi"]), inner, uniform)
        return self.binary(self.random.choice(["remsi", "divsi", "minsi"]), inner, self.random.choice([3, 8, 40]))

    def mask(self, shape, depth):
        choice = self.random.random()
        if depth and choice < 0.3:
            return self.moved(lambda other: self.mask(other, depth - 1), shape)
        if depth and choice < 0.7:
            return self.binary("andi" if choice < 0.65 else "ori", *(self.mask(shape, depth - 1) for _ in range(2)))
        sides = [self.index(shape, self.random.randrange(2)), self.index(shape, 0) if choice > 0.9 else None]
        sides[1] = sides[1] or self.splat(self.scalar(), shape)
        return self.compare(self.random.choice(PREDICATES), *self.random.sample(sides, 2))

    def pointers(self, shape, depth):
        choice = self.random.random()
        if depth == 0:
            return self.at(self.at(self.data, self.constant(REACH)), self.index(shape, 2))
        if choice < 0.3:
            return self.moved(lambda other: self.pointers(other, depth - 1), shape)
        inner = self.pointers(shape, depth - 1)
        step = self.splat(self.scalar(), shape) if self.random.random() < 0.7 else self.index(shape, 0)
        if choice < 0.5:
            loop = self.for_(
                self.constant(0), self.scalar(), self.constant(1), [inner], lambda _, p: [self.at(p, step)]
            )
            return loop.result
        if choice < 0.6:
            return self.if_(self.compare("sgt", self.scalar(), 1), lambda: [self.at(inner, step)], lambda: [inner])[0]
        return self.at(inner, self.int_cast(self.index(shape, 1), self.random.choice([ir.I32, ir.I64])))

    def access(self, position):
        shape = [self.random.choice([1, 2, 3, 4, 6]) for _ in range(self.random.randint(1, 3))]
        pointers, mask, other = self.pointers(shape, 2), self.mask(shape, 2), self.index(shape, 0)
        how = self.random.choice(["load", "copy", "copy with other", "store"])
        if how == "store":
            # Lanes with one address store one value.
            offsets = self.index(shape, 3)
            base = self.at(self.stored, self.constant((2 * position + 1) * REACH))
            self.op("tt.store", [self.at(base, offsets), self.binary("ori", offsets, 1), mask])
            return
        if how == "load":
            result = self.load(pointers, mask, other)
        else:
            buffer = self.value("tle.alloc", [], ir.BufferType(tuple(shape), ir.I32, ir.Space.UB))
            self.op("tle.write", [self.constant(-7, other.type), buffer])
            extents = [self.clamp(self.scalar(), 0, size) for size in shape] if self.random.random() < 0.5 else []
            self.copy(ir.Copy(pointers, buffer, tuple(extents), mask, other if how != "copy" else None))
            result = self.to_tensor(buffer)
        self.op(
            "tt.store", [self.at(self.at(self.loaded, self.constant(position * MOST_LANES)), self.lanes(shape)), result]
        )

    def function(self):
        for position in range(ACCESSES):
            self.access(position)
        self.op("tt.return")
        return simplify(ir.verify(ir.Function("accesses", self.block, self.location)))


@pytest.mark.parametrize("seed", range(20))
def test_the_cpu_touches_what_the_checker_touches(seed):
    numbers = torch.randint(-1, 7, (MOST_LANES,), generator=torch.Generator().manual_seed(seed))
    tensors = [torch.arange(2 * REACH), torch.zeros(ACCESSES * MOST_LANES), torch.zeros(ACCESSES * 2 * REACH), numbers]
    actual, expected = run_on_cpu_and_checker(Generator(seed).function(), [tensor.int() for tensor in tensors])
    assert all(map(torch.equal, actual, expected))
