"""Seeded functions of TLE IR that move, combine and multiply tiles of any size."""

import math
import random

import torch

from tle_codegen import ir
from tle_codegen.location import Location

SIZES = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64)
LENGTH = 1 << 15
ELEMENTS = {ir.I32: torch.int32, ir.I8: torch.int8, ir.I64: torch.int64, ir.F32: torch.float32, ir.F16: torch.float16}


class Program(ir.Builder):
    """Loads a tile, takes it through some random steps and stores it. The argument `zero` hides offsets."""

    def __init__(self, seed, steps=3):
        self.random = random.Random(seed)
        self.seed = seed
        self.element = self.random.choice([ir.I32, *ELEMENTS])
        pointer = ir.PointerType(self.element)
        super().__init__(ir.Block([pointer, pointer, ir.I32]), Location(__file__, 1))
        self.source, self.destination, self.zero = self.block.args
        tile = self.tile(self.shape())
        for _ in range(steps):
            moves = [self.extracted, self.extracted, self.inserted, self.inserted, self.reshaped, self.transposed]
            moves += [self.gathered, self.through_buffer, self.one_element, self.joined]
            tile = self.random.choice(moves + [self.combined] * (0 if self.element.is_float else 3))(tile)
        self.op("tt.store", [self.pointers(self.destination, tile.shape, 1), tile])
        self.op("tt.return")
        self.function = ir.verify(ir.Function(f"random_{seed}", self.block, self.location))

    def arguments(self, device="cpu"):
        """Random bits, so that floats include NaNs with payloads."""
        generator = torch.Generator().manual_seed(self.seed)
        bits = torch.randint(0, 256, (2, LENGTH * self.element.bytes), generator=generator, dtype=torch.uint8)
        return [*(row.to(device, copy=True).view(ELEMENTS[self.element]) for row in bits), 0]

    def shape(self):
        while math.prod(shape := self.random.choices(SIZES, k=self.random.randint(1, 3))) > 2048:
            pass
        return tuple(shape)

    def pointers(self, base, shape, start):
        offsets, stride = self.constant(start, ir.TensorType(shape, ir.I32)), 1
        for axis, size in reversed(list(enumerate(shape))):
            steps = self.binary("muli", self.arange(0, size), stride)
            offsets, stride = self.binary("addi", offsets, self.along(steps, axis, shape)), stride * size
        return self.value("tt.addptr", [self.splat(base, shape), offsets], ir.TensorType(shape, base.element))

    def tile(self, shape):
        """A volatile load is not repeated, so its slices have to move data."""
        pointers = self.pointers(self.source, shape, self.random.randrange(64))
        return self.value(
            "tt.load", [pointers], ir.TensorType(shape, self.element), volatile=self.random.random() < 0.7
        )

    def offset(self, last, size):
        number = self.random.randint(0, last)
        if self.random.random() < 0.5:
            number -= number % size
        if self.random.random() < 0.5:
            return self.constant(number)
        return self.binary("addi", self.binary("muli", self.zero, number & -number or 64), number)

    def window(self, shape, least_stride=1):
        offsets, sizes, strides = [], [], []
        for limit in shape:
            stride = self.random.choice([1, 1, 1, 1, 2, 3, 4, least_stride])
            size = self.random.choice([size for size in (*SIZES, limit) if (size - 1) * max(stride, 1) < limit])
            if self.random.random() < 0.3:
                size, stride = limit, 1
            offsets.append(self.offset(limit - 1 - (size - 1) * stride, size))
            sizes.append(size)
            strides.append(stride)
        return offsets, tuple(sizes), tuple(strides)

    def extracted(self, tile):
        return self.extract_slice(tile, *self.window(tile.shape, least_stride=0))

    def inserted(self, tile):
        offsets, sizes, strides = self.window(tile.shape)
        return self.value("tle.insert_slice", [tile, self.tile(sizes), *offsets], tile.type, strides=strides)

    def one_element(self, tile):
        indices = [self.offset(size - 1, 1) for size in tile.shape]
        lane = self.value("tle.extract_element", [tile, *indices], tile.element)
        offsets, sizes, strides = self.window(tile.shape)
        return self.value("tle.insert_slice", [tile, self.splat(lane, sizes), *offsets], tile.type, strides=strides)

    def reshaped(self, tile):
        rest, shape = math.prod(tile.shape), []
        for _ in range(self.random.randint(0, 2)):
            shape.append(self.random.choice([size for size in SIZES if rest % size == 0]))
            rest //= shape[-1]
        return self.reshape(tile, [*shape, rest])

    def transposed(self, tile):
        return self.trans(tile, self.random.sample(range(len(tile.shape)), len(tile.shape)))

    def joined(self, tile):
        other = self.tile(tile.shape)
        if len(tile.shape) == 1:
            return self.value("tt.cat", [tile, other], ir.TensorType((2 * tile.shape[0],), tile.element))
        return self.value("tt.join", [tile, other], ir.TensorType((*tile.shape, 2), tile.element))

    def gathered(self, tile):
        axis = self.random.randrange(len(tile.shape))
        shape = (*tile.shape[:axis], self.random.choice(SIZES[:6]), *tile.shape[axis + 1 :])
        steps = self.binary("muli", self.arange(1, math.prod(shape) + 1), 7)
        indices = self.reshape(self.binary("remsi", steps, tile.shape[axis]), shape)
        return self.value("tt.gather", [tile, indices], ir.TensorType(shape, tile.element), axis=axis)

    def combined(self, tile):
        """With an op whose identity is known, or with `a + b + 1`."""
        name, offset = self.random.choice([("addi", 1), *((name, 0) for name in ("muli", "maxsi", "minui", "andi"))])

        def combine(left, right):
            result = self.binary(name, left, right)
            return [self.binary("addi", result, offset) if offset else result]

        axis, region = self.random.randrange(len(tile.shape)), self.region([tile.element] * 2, combine)
        if self.random.random() < 0.5:
            return self.op(
                "tt.scan", [tile], [tile.type], [region], axis=axis, reverse=self.random.random() < 0.7
            ).result
        shape = tile.shape[:axis] + tile.shape[axis + 1 :]
        result = self.op("tt.reduce", [tile], [ir.shaped(shape, tile.element)], [region], axis=axis).result
        return result if shape else self.splat(result, [3])

    def through_buffer(self, tile):
        """Overwrites part of a view, in a loop."""
        buffer = self.value("tle.alloc", [], ir.BufferType(tile.shape, self.element, ir.Space.UB))
        self.op("tle.write", [tile, buffer])
        view = self.subview(buffer, *self.window(tile.shape))

        def body(index):
            extents = tuple(self.clamp(self.binary("subi", self.constant(size), index), 0, size) for size in view.shape)
            self.copy(ir.Copy(self.pointers(self.source, view.shape, 5), view, extents))

        self.for_(self.constant(1), self.binary("addi", self.zero, 3), self.constant(1), [], body)
        return self.to_tensor(buffer)
