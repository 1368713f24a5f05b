"""Plain pipelined loops with tiles so large that Hopper's scheduler derives roles for them."""

from dataclasses import replace

from . import addresses, products
from .addresses import listed
from .context import Variable
from .statements import emit, indented


class Loops:
    """A product, or a chain of two as in attention, with the rows or the columns of its result to be shared out."""

    def __init__(self, context):
        self.context, self.random = context, context.random
        self.dtype, self.before = self.random.choice(["float16", "bfloat16"]), []
        self.is_wide = context.chance(0.4)
        self.is_chain = self.is_wide or context.chance(0.5)
        self.rows, self.columns = (64, 512) if self.is_wide else (128, 128) if self.is_chain else (128, 256)
        self.is_scaled, self.is_loaded = (not self.is_chain and context.chance(0.3) for _ in range(2))
        if self.is_scaled:  # Each product then needs registers of its own.
            self.rows, self.columns = self.columns, self.rows
        self.depth = 16 if self.is_wide else 64 if self.is_chain else self.random.choice([16, 32])
        self.total = Variable(context.draft.name("t"), "tensor", (self.rows, self.columns), "float32")
        self.count = Variable(context.draft.name("t"), "tensor", (self.rows,), "float32")
        self.hoists, self.buffers = context.chance(0.5), {}
        self.query = self.filled("query", (self.rows, 32), "pid", self.before) if self.is_chain else None

    def filled(self, purpose, shape, step, lines):
        if not (self.hoists and purpose in self.buffers):
            self.buffers[purpose] = self.context.draft.name("b")
            (self.before if self.hoists else lines).append(
                f"{self.buffers[purpose]} = {products.alloc(shape, self.dtype)}"
            )
        lines += products.fill(self.context, self.buffers[purpose], shape, self.dtype, step)
        return self.buffers[purpose]

    def operand(self, purpose, shape, step, lines):
        """One that is only loaded gets its buffer from the scheduler."""
        if not (self.is_loaded and self.context.chance(0.8)):
            return f"dsa.to_tensor({self.filled(purpose, shape, step, lines)})"
        (height, width), start = shape, f"in_{self.dtype} + {step} * 16 + pid * 16"
        dense, row, column = addresses.rows(start, shape), addresses.indices(shape, 0), addresses.indices(shape, 1)
        chosen = f"tl.load(index + {step} * 8 + tl.arange(0, {height}))[:, None]"
        forms = [
            f"tl.load({dense})",
            f"tl.load({dense}, {row} < m + {step}, 0.0)",
            f"tl.load({start} + {row} + {column} * {height})",
            f"tl.load(in_{self.dtype} + {chosen} * {width} + {column}, {chosen} >= 0, 0.0)",
            f"(tl.load({dense}) + 1).to(tl.{self.dtype})",
        ]
        return self.random.choice(forms)

    def left(self, step, lines):
        if not self.is_chain:
            return self.operand("left", (self.rows, self.depth), step, lines)
        if self.is_wide and self.context.chance(0.5):
            keys = f"dsa.subview({self.buffers['right']}, [0, {self.random.choice([0, 256, 448])}], [16, 32], [1, 1])"
        else:
            keys = self.filled("keys", (self.depth, 32), step, lines)
        scores, count = self.context.draft.name("t"), self.count.name
        lines.append(f"{scores} = tl.dot(dsa.to_tensor({self.query}), tl.trans(dsa.to_tensor({keys})))")
        if self.context.chance(0.3):
            lines += [
                f"if {step} % 2 == 1:",
                f"    {scores} += {addresses.indices((self.rows, self.depth), 1)}.to(tl.float32)",
            ]
        lines.append(f"{count} = tl.maximum({count}, tl.max({scores}, 1)) + 1")
        return f"({scores}.to(tl.int32) & 3).to(tl.float32).to(tl.{self.dtype})"

    def body(self, step):
        lines, total = [], self.total.name
        right = self.operand("right", (self.depth, self.columns), step, lines)
        operands = f"{self.left(step, lines)}, {right}"
        loaded = f"tl.load(in_int32 + {step} * 4 + tl.arange(0, {self.rows}))"
        signs = (
            f"tl.where({self.count.name + '.to(tl.int32) & 1' if self.is_chain else loaded} > 0, 1, -1).to(tl.float32)"
        )
        forms = [
            f"{total} = tl.dot({operands}, {total})",
            f"{total} += tl.dot({operands})",
            f"{total} = tl.dot({operands}, {total} * {signs}[:, None])",
        ]
        scaled = f"{total} += tl.dot({operands}) * {signs}[:, None]"
        return [*lines, scaled if self.is_scaled else self.random.choice(forms)]

    def loop(self):
        step, stages = self.context.draft.name("i"), self.random.choice([2, 2, 3, 3, 4])
        bounds = self.random.choice(["n", "n", "0, 4", "1, n, 2", "n, 0, -2", "pid, n", "n - 2", "pid % 3", "1"])
        return [f"for {step} in dsa.pipeline({bounds}, num_stages={stages}):", *indented(self.body(step))]

    def lines(self):
        total, count = self.total.name, self.count.name
        starts = [f"{total} = tl.full({listed(self.total.shape)}, {self.random.randint(0, 1)}, tl.float32)"]
        starts.append(f"{count} = tl.full([{self.rows}], 0, tl.float32)")
        loops = self.loop() + (self.loop() if self.context.chance(0.3) else [])
        if self.context.chance(0.2):
            loops = [self.random.choice(["for outer in range(2):", "if pid != 1:"]), *indented(loops)]
        epilogues = [
            [],
            [f"{total} += {count}[:, None]"],
            [f"{total} -= tl.load(in_float32 + tl.arange(0, {self.columns}))[None, :]"],
            [f"{total} += tl.sum({count}, 0)"],
        ]
        results = emit(self.context, self.total)
        if self.is_chain and self.context.chance(0.6):
            self.count = replace(self.count, dtype="int32")
            results += [f"{count} = {count}.to(tl.int32)", *emit(self.context, self.count)]
        return [*self.before, *starts, *loops, *self.random.choice(epilogues), *results]


def plain_loops(context):
    return Loops(context).lines()
