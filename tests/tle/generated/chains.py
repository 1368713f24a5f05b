"""Several dots in one loop nest, of every operand type, with every option, and with operands from every source."""

from typing import NamedTuple

from . import addresses, products
from .addresses import listed
from .context import Variable, is_float8
from .overlaps import overlapping_arguments
from .scopes import scope
from .statements import emit, indented

_DTYPES = {"float16": 5, "bfloat16": 2, "float32": 3, "int8": 1.5, "float8e4nv": 3, "float8e5": 1.5}
_PRECISIONS = ["tf32", "tf32", "ieee", "tf32x3", "bf16x3", "bf16x6"]


class Matrix(NamedTuple):
    text: str
    shape: tuple[int, int]
    dtype: str

    def transposed(self):
        return Matrix(f"tl.trans({self.text})", self.shape[::-1], self.dtype)


class Chain:
    """Collects the lines of each part of the kernel, while the dots are drawn."""

    def __init__(self, context, has_roles):
        self.context, self.random, self.has_roles = context, context.random, has_roles
        self.step = context.draft.name("step")
        (dtype,) = self.random.choices(list(_DTYPES), list(_DTYPES.values()))
        other = self.random.choice([dtype, dtype, "float8e4nv", "float8e5"])
        self.dtypes = [dtype, other if is_float8(dtype) else dtype]
        if context.draft.refused.intersection(self.dtypes):
            self.dtypes = ["float16"] * 2
        # Larger dots of float32 take seconds to compile for a GPU.
        self.widths = [16, 32] if dtype == "float32" else [16, 32, 32, 48, 64, 64]
        self.depths = [32, 64, 64, 96] if is_float8(dtype) or dtype == "int8" else self.widths
        self.rows = self.random.choice([16, 48, 64, 64, 64, 64] + [128] * (dtype != "float32"))
        self.rows = min(self.rows, context.draft.max_rows)
        self.names_operands = context.chance(0.5)
        self.before, self.starts, self.produce, self.reads, self.dots = [], [], [], [], []
        self.fields, self.totals, self.rights = [], [], []

    def loaded(self, shape, dtype):
        rows = addresses.rows(f"in_{dtype} + {self.step} * 16", shape, self.random.choice([0, 0, 16]))
        return f"tl.load({rows})"

    def gathered(self, shape, dtype):
        chosen = self.context.draft.name("t")
        self.reads.append(f"{chosen} = tl.load(index + {self.step} * 8 + tl.arange(0, {shape[0]}))[:, None]")
        pointers = f"in_{dtype} + {chosen} * {shape[1]} + {addresses.indices(shape, 1)}"
        return f"tl.load({pointers}, mask={chosen} >= 0, other={products.literal(0, dtype)})"

    def buffered(self, shape, dtype):
        buffer = self._buffer(shape, dtype)
        self.reads += products.fill(self.context, buffer, shape, dtype, self.step)
        return f"dsa.to_tensor({buffer})"

    def resident(self, shape, dtype):
        buffer = self._buffer(shape, dtype)
        self.before += products.fill(self.context, buffer, shape, dtype, "pid")
        return f"dsa.to_tensor({buffer})"

    def piped(self, shape, dtype):
        field = self.context.draft.name("field")
        self.fields.append((field, shape, dtype))
        self.produce += products.fill(self.context, f"slot.{field}", shape, dtype, self.step)
        return f"dsa.to_tensor(ready.{field})"

    def _buffer(self, shape, dtype):
        buffer = self.context.draft.name("b")
        self.before.append(f"{buffer} = {products.alloc(shape, dtype)}")
        return buffer

    def matrix(self, shape, dtype, transposed):
        sources = {self.loaded: 2, self.gathered: 3, self.buffered: 5, self.resident: 2}
        if self.has_roles:
            sources = {self.loaded: 2, self.gathered: 1, self.resident: 1, self.piped: 6}
        stored = shape[::-1] if transposed else shape
        text = self.random.choices(list(sources), list(sources.values()))[0](stored, dtype)
        if self.names_operands:
            name = self.context.draft.name("t")
            self.reads.append(f"{name} = {text}")
            text = name
        return Matrix(text, stored, dtype).transposed() if transposed else Matrix(text, stored, dtype)

    def left(self):
        """Arithmetic or a cast takes a buffer through registers."""
        depth, dtype = self.random.choice(self.depths), self.dtypes[0]
        if self.rows <= 64 and dtype != "float32" and self.context.chance(0.06):
            depth = 160  # which a GPU splits in two
        is_cast = self.context.chance(0.15)
        left = self.matrix((self.rows, depth), "float16" if is_cast else dtype, self.context.chance(0.15))
        if is_cast or (not is_float8(dtype) and self.context.chance(0.15)):
            return Matrix(f"({left.text} - 1).to(tl.{dtype})", left.shape, dtype)
        return left

    def right(self, depth):
        """It may be an earlier dot's, as the keys are the values in attention over a latent cache."""
        earlier = [form for right in self.rights for form in (right, right.transposed()) if form.shape[0] == depth]
        if (earlier := [form for form in earlier if form.shape[1] <= 64]) and self.context.chance(0.6):
            return self.random.choice(earlier)
        # Hopper reads operands of other widths than 16 bits in place only if they are stored transposed.
        transposed = self.context.chance(0.4 if "16" in self.dtypes[1] else 0.75)
        self.rights.append(self.matrix((depth, self.random.choice(self.widths)), self.dtypes[1], transposed))
        return self.rights[-1]

    def options(self, depth):
        """The keywords of a dot, and the dtype of its result."""
        dtype, keywords = self.dtypes[0], []
        if self.context.chance(0.7 if dtype == "float32" else 0.1):
            precisions = [f'input_precision="{precision}"' for precision in _PRECISIONS]
            keywords.append(self.random.choice([*precisions, "allow_tf32=True", "allow_tf32=False"]))
        if self.context.chance(0.5 if is_float8(dtype) else 0.1):
            keywords.append(f"max_num_imprecise_acc={self.random.choice([0, min(32, depth), depth // 2, depth])}")
        result = "int32" if dtype == "int8" else "float32"
        if (dtype == "float16" or is_float8(dtype)) and self.context.chance(0.12):
            result = "float16"
        if result != "float32" or self.context.chance(0.1):
            keywords.append(f"out_dtype=tl.{result}")
        return "".join(f", {keyword}" for keyword in keywords), result

    def multiply(self, left, accumulates):
        right = self.right(left.shape[1])
        (options, dtype), shape = self.options(left.shape[1]), (self.rows, right.shape[1])
        operands, name = f"{left.text}, {right.text}", self.context.draft.name("t")
        if not accumulates:
            self.dots.append(f"{name} = tl.dot({operands}{options})")
            return Matrix(name, shape, dtype)
        alike = [total.name for total in self.totals if (total.shape, total.dtype) == (shape, dtype)]
        if alike and self.context.chance(0.6):
            name = alike[0]
        else:
            self.totals.append(Variable(name, "tensor", shape, dtype))
            self.starts.append(f"{name} = tl.full({listed(shape)}, {self.random.randint(0, 1)}, tl.{dtype})")
        factors = f"tl.where(tl.arange(0, {self.rows}) < m + {self.step}, -1, 1).to(tl.{dtype})[:, None]"
        forms = [
            f"{name} = tl.dot({operands}, {name}{options})",
            f"{name} += tl.dot({operands}{options})",
            f"{name} = tl.dot({operands}{options}) - {name}",
            f"{name} = tl.dot({operands}, acc={name} * {factors}{options})",
        ]
        self.dots += self.random.choices(forms, [4, 3, 1, 2])
        return Matrix(name, shape, dtype)

    def narrowed(self, product):
        """Small numbers that every element of a product has a say in, for the left operand of another."""
        dtype = self.dtypes[0]
        return Matrix(f"({product.text}.to(tl.int32) & 3).to(tl.float32).to(tl.{dtype})", product.shape, dtype)

    def feed_back(self):
        """Each iteration stores the next one's left operand, through another argument than the one that loads it."""
        shape, dtype = (self.rows, self.random.choice(self.widths)), self.dtypes[0]
        (source, destination), shift = overlapping_arguments(self.context, dtype)
        size, buffer = shape[0] * shape[1], self._buffer(shape, dtype)
        place = self.context.reserve(2 * size + shift, aligned=True)
        self.reads.append(
            f"dsa.copy({addresses.rows(f'{source} + {place} + {self.step} % 2 * {size}', shape)}, {buffer})"
        )
        left = self.narrowed(Matrix(f"dsa.to_tensor({buffer})", shape, dtype))
        self.multiply(left, accumulates=True)
        following = addresses.rows(f"{destination} + {place} + ({self.step} + 1) % 2 * {size}", shape)
        self.dots.append(f"tl.store({following}, {self.loaded(shape, dtype)})")

    def draw_dots(self):
        (count,), product = self.random.choices([1, 2, 3], [3, 6, 1 if self.rows < 128 else 0]), None
        if not (self.has_roles or is_float8(self.dtypes[0])) and self.context.chance(0.15):
            self.feed_back()
            count -= 1
        for remaining in reversed(range(count)):
            is_passed_on = remaining and self.context.chance(0.6)
            result = self.multiply(self.narrowed(product) if product else self.left(), not is_passed_on)
            product = is_passed_on and result

    def draw_bounds(self):
        """The trips of one loop, or of two nested ones."""
        inner = self.random.choice(["n", "n", "2", "3", "4"])
        return (
            [self.random.choice(["2", "(pid + 2) % 3", "pid % 2 + 2"]), inner] if self.context.chance(0.6) else [inner]
        )

    def nest(self, bounds, body, loop="range({})"):
        if len(bounds) == 1:
            return [f"for {self.step} in {loop.format(bounds[0])}:", *indented(body)]
        outer, inner = (self.context.draft.name("i") for _ in bounds)
        body = [f"{self.step} = {outer} * {bounds[1]} + {inner}", *body]
        lines = [f"for {inner} in {loop.format(bounds[1])}:", *indented(body)]
        return [f"for {outer} in range({bounds[0]}):", *indented(lines)]

    def results(self):
        return [line for total in self.totals for line in emit(self.context, total)]


def in_a_loop(context):
    chain = Chain(context, has_roles=False)
    chain.draw_dots()
    stages = context.random.randint(1, 3)
    loops = ["range({})", f"dsa.pipeline(0, {{}}, num_stages={stages})", f"tl.range({{}}, num_stages={stages})"]
    nest = chain.nest(chain.draw_bounds(), chain.reads + chain.dots, context.random.choices(loops, [3, 4, 1])[0])
    return [*chain.before, *chain.starts, *nest, *chain.results()]


def in_roles(context):
    chain, pipe, capacity = Chain(context, has_roles=True), context.draft.name("pipe"), context.random.randint(1, 3)
    chain.draw_dots()
    if not chain.fields:
        return None
    step, bounds = chain.step, chain.draw_bounds()
    fields = [f"{name}={products.alloc((capacity, *shape), dtype)}" for name, shape, dtype in chain.fields]
    produce = [f"slot = {pipe}.writer().acquire({step})", *chain.produce, f"{pipe}.writer().commit({step})"]
    release = [f"{pipe}.reader().release({step})"]
    rest = release + chain.dots if chain.names_operands and context.chance(0.5) else chain.dots + release
    consume = [f"ready = {pipe}.reader().wait({step}).slot", *chain.reads, *rest]
    return [
        *chain.before,
        f"{pipe} = tle.pipe(capacity={capacity}, {', '.join(fields)})",
        *scope("role", "producer", chain.nest(bounds, produce)),
        *scope("role", "consumer", [*chain.starts, *chain.nest(bounds, consume), *chain.results()]),
    ]
