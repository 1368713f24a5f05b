"""The facts about integers hold for every value that random programs compute, and are as precise as targets need."""

import contextlib
import operator
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from ir_text import parse
from tle_codegen import ir
from tle_codegen.analysis.integers import IntegerAnalysis, Vectors, alignment_of, never_wraps
from tle_codegen.ir.builder import unclamped

SIGNED = {
    **{"addi": operator.add, "subi": operator.sub, "muli": operator.mul, "minsi": min, "maxsi": max},
    **{"andi": operator.and_, "ori": operator.or_, "xori": operator.xor},
    **{"shli": operator.lshift, "shrsi": operator.rshift},
    "divsi": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "remsi": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
}
UNSIGNED = {"minui": min, "maxui": max, "shrui": operator.rshift, "divui": operator.floordiv, "remui": operator.mod}
TYPES = [ir.I8, ir.I32, ir.I64]
SHAPE = (4, 8)


def wrapped(number, bits):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def number(rng, bits):
    near = rng.choice([0, 0, 0, 1 << bits - 1, 1 << rng.randrange(bits)])
    return wrapped(near + rng.randint(-5, 5) * rng.choice([0, 1, 1, 4, 8, 16]), bits)


class Program(ir.Builder):
    def __init__(self, rng):
        super().__init__(ir.Block(TYPES))
        self.rng = rng
        rows, columns = self.along(self.arange(0, 4), 0, SHAPE), self.along(self.arange(8, 16), 1, SHAPE)
        ranges = [self.int_cast(value, type) for value in (rows, columns) for type in TYPES]
        self.grow([*self.block.args, *ranges], 30)
        self.op("tt.return")

    def like(self, pool, type):
        choices = [value for value in pool if value.type == type]
        if choices and self.rng.random() < 0.7:
            return self.rng.choice(choices)
        if ir.shape_of(type) and self.rng.random() < 0.6:
            return self.splat(self.like(pool, type.element), SHAPE)
        return self.constant(number(self.rng, ir.element_of(type).bits), type)

    def grow(self, pool, count):
        rng, pool = self.rng, list(pool)
        for _ in range(count):
            left, kind = rng.choice(pool), rng.random()
            right = self.like(pool, left.type)
            if kind < 0.7:
                name = rng.choice([*SIGNED, *UNSIGNED, *["addi", "subi", "muli", "remsi"] * 3])
                right = rng.randrange(left.element.bits) if name.startswith("sh") else right
                pool.append(self.binary(name, left, right))
            elif kind < 0.82:
                pool.append(self.int_cast(left, rng.choice(TYPES), signed=rng.random() < 0.6))
            elif kind < 0.9:
                predicate = rng.choice("su") + rng.choice(["lt", "le", "gt", "ge"])
                pool.append(self.select(self.compare(predicate, left, right), left, self.like(pool, left.type)))
            elif kind < 0.93 and left.shape:
                pool.append(self.reshape(self.trans(left, (1, 0)), SHAPE))
            elif count > 3:
                pool += self.loop(pool, left, rng.choice(TYPES))
        return pool

    def loop(self, pool, initial, type):
        def body(index, carried):
            inner = self.grow([index, carried, self.rng.choice(pool)], 3)
            return [self.binary(self.rng.choice(["addi", "subi", "muli"]), carried, self.like(inner, carried.type))]

        step = self.constant(self.rng.choice([1, 3, 8, 64]), type)
        return self.for_(self.like(pool, type), self.like(pool, type), step, [initial], body).results


def evaluate(op, operands):
    name, bits = op.name.partition(".")[2], op.operands[0].element.bits if operands else 0
    unsigned = [operand % (1 << bits) for operand in operands]
    if name in SIGNED or name in UNSIGNED:
        return np.frompyfunc({**SIGNED, **UNSIGNED}[name], 2, 1)(*(operands if name in SIGNED else unsigned))
    if name == "cmpi":
        sign, *relation = op.attrs["predicate"]
        return getattr(operator, "".join(relation))(*(operands if sign == "s" else unsigned)) * -1
    return {
        "constant": lambda: op.attrs["value"],
        "make_range": lambda: np.arange(op.attrs["start"], op.attrs["end"]),
        "select": lambda: np.where(operands[0] != 0, *operands[1:]),
        "extui": lambda: unsigned[0],
        "trans": lambda: operands[0].T,
        **dict.fromkeys(["reshape", "expand_dims"], lambda: operands[0].reshape(op.result.shape)),
    }.get(name, lambda: np.broadcast_to(operands[0], op.result.shape))()


def run(block, arguments, seen):
    """Appends what each value holds to ``seen``. A division by zero, or a long loop, ends the run."""

    def record(values, contents):
        for value, content in zip(values, contents):
            seen[value].append(np.array(wrapped(np.array(content, object), value.element.bits), object))

    record(block.args, arguments)
    for op in block.ops:
        operands = [seen[operand][-1] for operand in op.operands]
        if op is block.terminator:
            return operands
        if op.name != "scf.for":
            record(op.results, [evaluate(op, operands)])
            continue
        index, upper, step, *carried = operands
        for _ in range(5):
            if index < upper:
                carried = run(op.regions[0], [index, *carried], seen)
                index = wrapped(index + step, op.operands[0].element.bits)
        record(op.results, carried)  # as if it had ended here, which the analysis must allow for too


@pytest.mark.parametrize("seed", range(4))
def test_facts_hold_in_random_programs(seed):
    rng, proved = random.Random(seed), Counter()
    for _ in range(25):
        body, seen = Program(rng).block, defaultdict(list)
        text = ir.print_function(ir.verify(ir.Function("f", body)))
        for _ in range(3):
            with contextlib.suppress(ZeroDivisionError):
                run(body, [number(rng, type.bits) for type in TYPES], seen)
        analyses = {group: IntegerAnalysis(group) for group in (2, 4, 8)}
        for value, contents in rng.sample(list(seen.items()), len(seen)):
            contents, bits = np.array(contents), value.element.bits
            low, high = analyses[2].of(value).range
            assert low <= contents.min() and contents.max() <= high and not (contents % alignment_of(value)).any(), text
            for axis, size in enumerate(value.shape):
                group = rng.choice([group for group in analyses if group <= size] or [2])
                step, divisor, (low, high) = analyses[group].of(value, axis)
                groups = np.moveaxis(contents, axis + 1, -1).reshape(-1, min(group, size))
                assert low <= contents.min() and contents.max() <= high, text
                assert not ((groups if step is None else groups[:, 0]) % divisor).any(), text
                assert step is None or not ((np.diff(groups) - step) % (1 << bits)).any(), text
                for signed in (True, False):
                    if never_wraps(value, axis, signed):
                        steps = np.diff(contents if signed else contents % (1 << bits), axis=axis + 1)
                        assert len(set(steps.flat)) <= 1, text
                        proved["no wrap"] += bool(steps.any())
                proved.update(step=bool(step), divisor=divisor > 1, range=0 < high - low < 1 << bits - 1)
    assert min(proved.values()) > 100 and len(proved) == 4


def values_of(*lines):
    head = "tt.func @f(%p: !tt.ptr<f16> {tt.divisibility = (16,)}, %n: i32 {tt.divisibility = (16,)}, %m: i32) {"
    constants = [f"%c{size} = arith.constant {{value = {size}}} : i32" for size in (0, 1, 8, 64)]
    function = parse("\n".join([head, *constants, "%pid = tt.get_program_id {axis = 0} : i32", *lines, "tt.return\n}"]))
    return {value.name: value for op in function.walk() for value in (*op.results, *op.operands)}


def test_a_loop_keeps_what_divides_its_counter():
    values = values_of(
        "%last = scf.for %c0, %m, %c8, %n : i32",
        "(%i: i32, %at: i32) {\n %next = arith.addi %at, %c64 : i32\n %both = arith.addi %at, %i : i32",
        "scf.yield %next\n}",
    )
    assert [alignment_of(values[name]) for name in ("last", "both")] == [16, 8]


def test_a_sign_that_needs_no_overflow_is_known_only_if_that_is_assumed():
    values = values_of(
        "%start = arith.muli %pid, %c64 : i32", "%row = arith.muli %start, %m : i32", "%id = arith.remsi %m, %c8 : i32"
    )
    assert IntegerAnalysis().of(values["start"]).range.low < 0 and IntegerAnalysis().of(values["id"]).range == (-7, 7)
    assert IntegerAnalysis(may_overflow=False).of(values["start"]).range.low == 0
    assert IntegerAnalysis(may_overflow=False).of(values["row"]).range.low < 0
    trusting = IntegerAnalysis(may_overflow=False, is_nonnegative=lambda value: value is values["m"])
    assert trusting.of(values["row"]).range.low == 0


@pytest.mark.parametrize(
    "start, width", [("muli %pid, %c64", 8), ("addi %n, %c64", 8), ("muli %m, %c1", 1), ("subi %c0, %c8", 1)]
)
def test_a_remainder_comes_in_vectors_unless_its_dividend_is_misaligned_or_negative(start, width):
    values = values_of(
        f"%start = arith.{start} : i32",
        "%range = tt.make_range {start = 0, end = 64} : tensor<64xi32>",
        *(f"%{name}s = tt.splat %{name} : tensor<64xi32>" for name in ("start", "n")),
        "%index = arith.addi %starts, %range : tensor<64xi32>",
        "%offsets = arith.remsi %index, %ns : tensor<64xi32>",
        "%ps = tt.splat %p : tensor<64x!tt.ptr<f16>>",
        "%pointers = tt.addptr %ps, %offsets : tensor<64x!tt.ptr<f16>>",
    )
    assert Vectors().widest(values["pointers"], None, 16) == width


def test_a_clamp_can_be_undone():
    builder = ir.Builder(ir.Block([ir.I32]))
    (value,) = builder.block.args
    assert unclamped(builder.clamp(value, -2, 5)) == (value, -2, 5)
    assert unclamped(builder.binary("minsi", value, 5)) is None
