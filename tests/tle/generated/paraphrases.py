"""Says parts of a kernel in other words, to find the passes that know only the usual ones.

Each rule keeps every value, and makes only IR that kernel source can make too.
"""

import math
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

from tle_codegen import frontend, ir

#: Passes look hardest at these ops, so they and their operands are paraphrased most often.
_MATCHED = {"tt.dot", "tt.load", "tt.store", "tt.reduce", "tle.copy", "tle.write", "arith.cmpi", *ir.ops.ATOMICS}
_COMMUTATIVE = {f"arith.{name}i" for name in ("add", "mul", "and", "or", "xor", "maxs", "mins", "maxu", "minu")}
_COMMUTATIVE |= {"arith.addf", "arith.mulf"}
_POINTWISE = (ir.ops.ELEMENTWISE | {"tt.load", "tt.store", "tt.atomic_rmw"}) - {"tt.int_to_ptr"}
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_NEGATED = {"lt": "ge", "ge": "lt", "gt": "le", "le": "gt", "eq": "ne", "ne": "eq"}
#: A rule that needs room for a second copy of a tensor leaves larger ones alone.
_MAX_COPIED = 2048


@contextmanager
def paraphrasing(seed):
    """Paraphrases every kernel that is compiled meanwhile."""
    inline = frontend.inline_calls
    with patch.object(frontend, "inline_calls", lambda *arguments: Paraphraser(seed).run(inline(*arguments))):
        yield


class Paraphraser(ir.Rewriter):
    def __init__(self, seed):
        super().__init__()
        self.seed, self.chance = seed, Random(seed).choice([0.02, 0.04, 0.08])

    def rewrite(self, op):
        operands, parent = self.mapped(op.operands), op.parent.parent
        if parent and parent.name not in ir.ops.CONTROL_FLOW:
            return self.clone(op).results
        # A line's choices depend on no other line, so that a kernel can be cut down without losing them.
        self.random = Random(f"{self.seed} {op.name} {op.location and op.location.source.strip()}")
        chance = self.chance * (5 if op.name in _MATCHED else 1)
        if self.random.random() < 2 * chance and (results := self.apply(RESTATEMENTS, op, operands)) is not None:
            return results
        if op.name != "tt.assume":
            for place, operand in enumerate(operands):
                if self.random.random() < chance:
                    operands[place] = self.apply(DETOURS, operand) or operand
        return self.clone(op, operands).results

    def apply(self, rules, *arguments):
        """What the first rule makes, in a random order, that has something to offer."""
        made = (rule(self, *arguments) for rule in self.random.sample(rules, len(rules)))
        return next((result for result in made if result is not None), None)

    def order(self, rank):
        """A permutation and its inverse."""
        order = self.random.sample(range(rank), rank)
        return order, [order.index(axis) for axis in range(rank)]

    def true(self):
        """A condition that holds, though no pass folds it."""
        return self.compare("sgt", self.value("tt.get_num_programs", [], ir.I32, axis=0), 0)

    def restated(self, op, operands, shape):
        new = self.clone(op, operands)
        for result in new.results:
            result.type, result.facts = ir.shaped(shape, result.element), {}
        return new.results


def _is_tensor(value):
    return isinstance(value.type, ir.TensorType)


def _is_number(value):
    """Whether a value holds numbers that every target computes with."""
    element = value.type.element if _is_tensor(value) else value.type
    return isinstance(element, ir.ScalarType) and element not in ir.types.FLOAT8S


def _is_small(value):
    return _is_tensor(value) and _is_number(value) and len(value.shape) < 3 and math.prod(value.shape) <= _MAX_COPIED


# Detours take a value, and give an equal one.


def _not_permuted(self, value):
    return self.trans(value, range(len(value.shape))) if _is_tensor(value) else None


def _permuted_and_back(self, value):
    if _is_tensor(value) and len(value.shape) > 1:
        there, back = self.order(len(value.shape))
        return self.trans(self.trans(value, there), back)


def _reshaped_and_back(self, value):
    if _is_tensor(value):
        shape = self.random.choice([[math.prod(value.shape)], value.shape[::-1], (1, *value.shape)])
        return self.reshape(self.reshape(value, shape), value.shape)


def _whole_part(self, value):
    if ir.is_buffer(value):
        return self.subview(value, [self.constant(0)] * len(value.shape), value.shape)
    if _is_tensor(value) and _is_number(value):
        return self.extract_slice(value, [self.constant(0)] * len(value.shape), value.shape)


def _part_put_back(self, value):
    if _is_small(value):
        sizes = [self.random.choice([size, size // 2 or 1]) for size in value.shape]
        offsets = [self.constant(self.random.choice([0, size - part])) for size, part in zip(value.shape, sizes)]
        part = self.extract_slice(value, offsets, sizes)
        return self.value("tle.insert_slice", [value, part, *offsets], value.type, strides=(1,) * len(sizes))


def _joined_and_split(self, value):
    if _is_small(value):
        side, zero = self.random.randrange(2), self.constant(0, value.type)
        pair = self.value(
            "tt.join", [zero, value] if side else [value, zero], ir.shaped([*value.shape, 2], value.element)
        )
        return self.op("tt.split", [pair], [value.type] * 2).results[side]


def _through_a_buffer(self, value):
    if _is_small(value) and value.element != ir.I1:
        buffer = self.value("tle.alloc", [], ir.BufferType(value.shape, value.element, ir.Space.UB))
        self.op("tle.write", [value, buffer])
        return self.to_tensor(buffer)


def _selected(self, value):
    if _is_number(value):
        return self.select(self.splat(self.true(), value.shape), value, self.constant(0, value.type))


def _through_a_branch(self, value):
    if _is_number(value):
        return self.if_(self.true(), lambda: [value], lambda: [self.constant(0, value.type)])[0]


def _through_a_loop(self, value):
    if _is_number(value):
        zero, one = self.constant(0), self.constant(1)
        trips = self.random.choice([one, self.int_cast(self.true(), ir.I32, signed=False)])
        return self.for_(zero, trips, one, [self.constant(0, value.type)], lambda *_: [value]).result


def _widened_and_back(self, value):
    if _is_number(value) and value.element.is_float and value.element.bits == 16:
        return self.value(
            "arith.truncf", [self.value("arith.extf", [value], ir.shaped(value.shape, ir.F32))], value.type
        )
    if _is_number(value) and not value.element.is_float and 1 < value.element.bits < 64:
        wide = self.int_cast(value, ir.types.SCALARS[f"i{2 * value.element.bits}"], signed=self.random.random() < 0.7)
        return self.int_cast(wide, value.element)


def _as_bits_and_back(self, value):
    if _is_number(value) and value.element.is_float:
        bits = self.value("tt.bitcast", [value], ir.shaped(value.shape, ir.types.SCALARS[f"i{value.element.bits}"]))
        return self.value("tt.bitcast", [bits], value.type)


def _undone(self, value):
    if _is_number(value) and value.element.is_float:
        return self.binary("mulf", self.binary("mulf", value, -1), -1)
    if _is_number(value) and value.element.bits < 32:
        return self.binary("xori", self.binary("xori", value, 1), 1)
    if _is_number(value):
        step = self.random.choice([1, -1, 16])
        return self.binary("subi", self.binary("addi", value, step), step)
    if isinstance(value.type.element if _is_tensor(value) else value.type, ir.PointerType):
        step = self.random.choice([1, -1, 16])
        for offset in step, -step:
            value = self.value("tt.addptr", [value, self.constant(offset, ir.shaped(value.shape, ir.I32))], value.type)
        return value


def _with_a_neutral_operand(self, value):
    if _is_number(value) and value.element.is_float:
        name, neutral = self.random.choice([("addf", -0.0), ("subf", 0), ("mulf", 1), ("divf", 1), ("maxnumf", value)])
        return self.binary(name, value, neutral)


def _reduced_along_one_element(self, value):
    if _is_small(value) and value.element.bits == 32:
        axis, name = self.random.randint(0, len(value.shape)), "addf" if value.element.is_float else "addi"
        combiner = self.region([value.element] * 2, lambda *pair: [self.binary(name, *pair)])
        return self.op("tt.reduce", [self.expand_dims(value, axis)], [value.type], [combiner], axis=axis).result


# Restatements take an op and its new operands, and give its results.


def _is_pointwise(op):
    return op.name in _POINTWISE and all(operand.shape == op.operands[0].shape != () for operand in op.operands)


def _on_permuted_tensors(self, op, operands):
    if _is_pointwise(op) and len(operands[0].shape) > 1:
        there, back = self.order(len(operands[0].shape))
        operands = [self.trans(operand, there) for operand in operands]
        return [self.trans(result, back) for result in self.restated(op, operands, operands[0].shape)]


def _on_reshaped_tensors(self, op, operands):
    if _is_pointwise(op) and len(old := operands[0].shape) < 3:
        shape = self.random.choice([[math.prod(old)], old[::-1], (1, *old)])
        results = self.restated(op, [self.reshape(operand, shape) for operand in operands], shape)
        return [self.reshape(result, old) for result in results]


def _commuted(self, op, operands):
    if op.name in _COMMUTATIVE:
        return self.clone(op, operands[::-1]).results
    if op.name == "arith.cmpi":
        sign, relation = op.attrs["predicate"][:-2], op.attrs["predicate"][-2:]
        return [self.compare(sign + _MIRRORED[relation], *operands[::-1])]


def _negated(self, op, operands):
    if op.name == "arith.cmpi":
        sign, relation = op.attrs["predicate"][:-2], op.attrs["predicate"][-2:]
        return [self.binary("xori", self.compare(sign + _NEGATED[relation], *operands), 1)]
    if op.name == "arith.select":
        return [self.select(self.binary("xori", operands[0], 1), *operands[:0:-1])]


def _product_of_transposes(self, op, operands):
    if op.name == "tt.dot" and len(op.result.shape) == 2:
        left, right, total = (self.trans(operand, (1, 0)) for operand in operands)
        return [self.trans(self.restated(op, [right, left, total], total.shape)[0], (1, 0))]


def _accumulated_afterwards(self, op, operands):
    if op.name == "tt.dot":
        product = self.clone(op, [*operands[:2], self.constant(0, op.result.type)]).result
        terms = self.random.sample([product, operands[2]], 2)
        return [self.binary("addf" if product.element.is_float else "addi", *terms)]


def _along_another_axis(self, op, operands):
    if op.name in ("tt.reduce", "tt.scan") and len(operands[0].shape) == 2:
        new = self.clone(op, [self.trans(operand, (1, 0)) for operand in operands])
        new.attrs["axis"] = 1 - op.attrs["axis"]
        if op.name == "tt.reduce":
            return new.results
        for result in new.results:
            result.type = ir.shaped(result.shape[::-1], result.element)
        return [self.trans(result, (1, 0)) for result in new.results]


DETOURS = [
    _not_permuted, _permuted_and_back, _reshaped_and_back, _whole_part, _part_put_back, _joined_and_split,
    _through_a_buffer, _selected, _through_a_branch, _through_a_loop, _widened_and_back, _as_bits_and_back, _undone,
    _with_a_neutral_operand, _reduced_along_one_element,
]  # fmt: skip
RESTATEMENTS = [
    _on_permuted_tensors, _on_reshaped_tensors, _commuted, _negated, _product_of_transposes, _accumulated_afterwards,
    _along_another_axis,
]  # fmt: skip
