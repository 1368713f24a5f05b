"""Matrix products fed from L1, at the sizes and alignments at which targets take their fast paths."""

from . import addresses
from .addresses import listed
from .context import Variable, is_float8
from .control import bounds
from .scopes import repeated, scope
from .statements import emit, indented


def alloc(shape, dtype):
    return f"dsa.alloc({listed(shape)}, tl.{dtype}, dsa.L1)"


def literal(number, dtype):
    """Triton casts no integer to an 8-bit float."""
    return float(number) if is_float8(dtype) else number


def fill(context, buffer, shape, dtype, step):
    (height, width), zero = shape, literal(0, dtype)
    source = addresses.rows(f"in_{dtype} + {step} * {width} + pid * 16", shape, context.random.choice([0, 16]))
    row, column = addresses.indices(shape, 0), addresses.indices(shape, 1)
    chosen = f"tl.load(index + {step} * 8 + tl.arange(0, {height}))[:, None]"
    halves = [f"dsa.subview({buffer}, [0, {at}], [{height}, {width // 2}], [1, 1])" for at in (0, width // 2)]
    half = addresses.rows(f"in_{dtype} + {step} * 8", (height, width // 2))
    forms = [
        [f"dsa.copy({source}, {buffer}, {listed(shape)})"],
        [f"dsa.copy({source}, {buffer}, mask={row} < m + {step}, other={zero})"],
        [f"dsa.copy({source}, {buffer}, mask={column} < m, other={literal(context.random.randint(0, 1), dtype)})"],
        [f"dsa.copy(in_{dtype} + {chosen} * {width} + {column}, {buffer}, mask={chosen} >= 0, other={zero})"],
        [f"dsa.copy({half}, {halves[0]})", f"dsa.copy({half} + 64, {halves[1]})"],
        [f"dsa.to_buffer(tl.load({source}){'' if is_float8(dtype) else ' + 1'}, bind_buffer={buffer})"],
        [f"dsa.copy({source}, {buffer})", f"dsa.copy({source} + 32, {buffer}, [m, {width}])"],
    ]
    return context.random.choices(forms, [8, 2, 2, 3, 1, 1, 1])[0]


class Product:
    def __init__(self, context):
        choice = context.random.choice
        self.context, self.dtype, self.step = context, choice(["float16", "bfloat16"]), context.draft.name("i")
        self.rows, self.columns, self.inner = (
            choice([16, 48, 64, 64, 128]),
            choice([16, 32, 64]),
            choice([16, 32, 48, 64]),
        )
        self.is_transposed = context.chance(0.4)
        self.left_shape = (self.rows, self.inner)
        self.right_shape = (self.columns, self.inner) if self.is_transposed else (self.inner, self.columns)
        self.total = Variable(context.draft.name("t"), "tensor", (self.rows, self.columns), "float32")

    def start(self):
        return (
            f"{self.total.name} = tl.full({listed(self.total.shape)}, {self.context.random.randint(0, 1)}, tl.float32)"
        )

    def alloc(self, *shape):
        return alloc(shape, self.dtype)

    def fill(self, buffer, shape):
        return fill(self.context, buffer, shape, self.dtype, self.step)

    def accumulate(self, left, right):
        total, left, right = self.total.name, f"dsa.to_tensor({left})", f"dsa.to_tensor({right})"
        right = f"tl.trans({right})" if self.is_transposed else right
        forms = [
            f"tl.dot({left}, {right}, {total})",
            f"{total} + tl.dot({left}, {right})",
            f"tl.dot({left}, {right}, {total} - tl.max({total}, 1)[:, None])",
            f"tl.dot(({left} - 1).to(tl.{self.dtype}), {right}, {total})",
        ]
        return f"{total} = {self.context.random.choices(forms, [5, 2, 1, 1])[0]}"


def pipelined(context):
    product = Product(context)
    left, right = context.draft.name("b"), context.draft.name("b")
    allocations = [f"{left} = {product.alloc(*product.left_shape)}", f"{right} = {product.alloc(*product.right_shape)}"]
    body = [
        *product.fill(left, product.left_shape),
        *product.fill(right, product.right_shape),
        product.accumulate(left, right),
    ]
    before, body = (allocations, body) if context.chance(0.6) else ([], allocations + body)
    head = f"for {product.step} in dsa.pipeline({bounds(context)}, num_stages={context.random.randint(1, 4)}):"
    return [*before, product.start(), head, *indented(body), *emit(context, product.total)]


def specialized(context):
    """One role loads the operands and another multiplies them."""
    product, pipe, capacity = Product(context), context.draft.name("pipe"), context.random.randint(1, 3)
    step, steps = product.step, context.random.choice(["n", "pid + 1"])
    left, right = (product.alloc(capacity, *shape) for shape in (product.left_shape, product.right_shape))
    produce = [
        f"slot = {pipe}.writer().acquire({step})",
        *product.fill("slot.left", product.left_shape),
        *product.fill("slot.right", product.right_shape),
        f"{pipe}.writer().commit({step})",
    ]
    consume = [
        f"ready = {pipe}.reader().wait({step}).slot",
        product.accumulate("ready.left", "ready.right"),
        f"{pipe}.reader().release({step})",
    ]
    return [
        f"{pipe} = tle.pipe(capacity={capacity}, left={left}, right={right})",
        *scope("role", "producer", repeated(step, steps, produce)),
        *scope("role", "consumer", [product.start(), *repeated(step, steps, consume), *emit(context, product.total)]),
    ]
