"""Random loops and branches of dots, row statistics and carried tiles. All numbers are small integers, and so exact."""

import random
import runpy

HEAD = """import triton
import triton.language as tl


@triton.jit
def kernel(x, picks, out, n):
    rows, pid, i = tl.arange(0, {size}), tl.program_id(0), 0
    cells = rows[:, None] * {size} + rows[None, :]
"""
TILES, VECTORS = "abc", "uv"


class Program:
    def __init__(self, seed, size):
        self.random, self.size, self.loops = random.Random(seed), size, 0
        lines = [f"{name} = {self.load()}.to(tl.float32)" for name in TILES]
        lines += [f"{name} = (rows % {3 + number}).to(tl.float32)" for number, name in enumerate(VECTORS)]
        lines += ["shift = 0", *self.block(0), *self.loop(1), *self.block(0)]
        lines.append(f"tl.store(out + pid * {size * size} + cells, a + 2 * b - c + (u - 3 * v)[:, None] + shift)")
        self.source = HEAD.format(size=size) + "".join(f"    {line}\n" for line in lines)

    def load(self):
        return f"tl.load(x + (pid + i + {self.random.randrange(4)}) * {self.size} + cells)"

    def operand(self):
        gather = f"tl.load(x + tl.load(picks + i + rows)[:, None] * {self.size} + rows[None, :])"
        computed = f"tl.clamp({self.random.choice(TILES)}, -2, 2).to(tl.float16)"
        operand = self.random.choice([self.load(), self.load(), gather, computed, computed])
        return f"tl.trans({operand})" if self.random.random() < 0.3 else operand

    def statement(self):
        (p, q, r), (u, v) = self.random.choices(TILES, k=3), self.random.choices(VECTORS, k=2)
        dot = f"tl.dot({self.operand()}, {self.operand()}"
        return self.random.choice(
            [
                f"{p} = {dot})",
                f"{p} = {dot}) + shift",
                f"{p} = {dot}, {p})",
                f"{p} = {dot}, tl.clamp({q}, -9, 9) * tl.clamp({u}, -1, 1)[:, None])",
                f"{p} = tl.clamp({q} - {r}, -99, 99)",
                f"{p} = tl.where(rows[:, None] + 20 * i >= rows[None, :], {q}, -1.0)",
                f"{p}, {q} = {q}, {r}",
                f"{u} = tl.maximum({v}, tl.max({p}, 1))",
                f"{u} = tl.clamp({v} + tl.sum({p}, 1), -50, 50)",
                f"{p} = {q} - {u}[:, None]",
                "shift = (shift + i) % 5",
            ]
        )

    def loop(self, depth):
        self.loops += 1
        index, bounds = f"i{self.loops}", self.random.choice(["n", "pid", "1, n + pid, 2", "3"])
        return [f"for {index} in range({bounds}):", *indented([f"i = {index}", *self.block(depth, 3)])]

    def block(self, depth, least=1):
        lines = []
        for _ in range(self.random.randint(least, least + 2)):
            kind = self.random.random() if depth < 2 else 1
            if kind < 0.1:
                lines += self.loop(depth + 1)
            elif kind < 0.2:
                lines += ["if (i + pid) % 2 == 0:", *indented(self.block(depth + 1))]
            else:
                lines.append(self.statement())
        return lines


def indented(lines):
    return [f"    {line}" for line in lines]


def random_kernel(seed, size, folder):
    path = folder / f"staged_{seed}_{size}.py"
    path.write_text(Program(seed, size).source)
    return runpy.run_path(str(path))["kernel"]
