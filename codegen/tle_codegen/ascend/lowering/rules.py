"""A rewriter whose rules apply to the ops that they themselves emit, too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from tle_codegen import ir
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.linalg import Expander
from tle_codegen.linalg.element_loops import Index


class Call(NamedTuple):
    """An elementwise op that is about to be emitted."""

    name: str
    operands: list[ir.Value]
    type: ir.Type
    attrs: dict[str, Any]

    @property
    def source(self) -> ir.ElementType:
        return self.operands[0].element

    @property
    def result(self) -> ir.ScalarType:
        element = ir.element_of(self.type)
        assert isinstance(element, ir.ScalarType)
        return element

    @property
    def short_name(self) -> str:
        return self.name.partition(".")[2]


#: Emits a replacement, or returns ``None`` if the op is fine as it is.
Rule = Callable[["RuleRewriter", Call], ir.Value | None]


class Rules:
    def __init__(self) -> None:
        self.by_name: dict[str, list[tuple[Rule, Fault | None]]] = defaultdict(list)

    def of(self, *names: str, fault: Fault | None = None) -> Callable[[Rule], Rule]:
        """Registers a rule, perhaps as the workaround of a fault. A name without a dialect is one of ``arith``."""

        def register(rule: Rule) -> Rule:
            for name in names:
                self.by_name[name if "." in name else f"arith.{name}"].append((rule, fault))
            return rule

        return register


class RuleRewriter(Expander):
    def __init__(self, context: AscendContext, *tables: Rules) -> None:
        super().__init__(context.profile)
        self.chip, self.faults = context.chip, context.faults
        self.expansions = {}
        self.tables = tables

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.reduce":  # The vendor compiler recognises the combiner as it stands.
            tables, self.tables = self.tables, ()
            results = super().rewrite(op)
            self.tables = tables
            return results
        if len(op.results) != 1 or op.regions:
            return super().rewrite(op)
        replacement = self._replace(Call(op.name, self.mapped(op.operands), op.result.type, op.attrs))
        return [replacement] if replacement else super().rewrite(op)

    def value(self, name: str, operands: Iterable[ir.Value], type: ir.Type, /, **attrs: Any) -> ir.Value:
        call = Call(name, list(operands), type, attrs)
        return self._replace(call) or super().value(name, call.operands, type, **attrs)

    def _replace(self, call: Call) -> ir.Value | None:
        listed = (entry for table in self.tables for entry in table.by_name.get(call.name, ()))
        rules = (rule for rule, fault in listed if fault is None or fault in self.faults)
        return next(filter(None, (rule(self, call) for rule in rules)), None)

    def convert(self, name: str, value: ir.Value, element: ir.ElementType) -> ir.Value:
        if value.element == element:
            return value
        return self.value(name if "." in name else f"arith.{name}", [value], ir.shaped(value.shape, element))

    def choose(self, condition: ir.Value, if_true: float, if_false: float, type: ir.Type) -> ir.Value:
        return self.select(condition, self.constant(if_true, type), self.constant(if_false, type))

    def negate(self, mask: ir.Value) -> ir.Value:
        return self.binary("xori", mask, 1)

    def on_scalar_unit(self, call: Call) -> ir.Value:
        """A tensor op as a loop over its elements."""
        shape = call.operands[0].shape
        output = self.scratch(self.poison(call.type))

        def visit(index: Index) -> None:
            scalars = [self.element(operand, index) for operand in call.operands]
            self.set(output, index, self.value(call.name, scalars, call.result, **call.attrs))

        self.each_element(shape, visit)
        return self.freeze(output, call.result)

    def on_vector_unit(self, call: Call) -> ir.Value:
        """A scalar op as one on tensors of one element."""
        operands = [self.splat(operand, [1]) for operand in call.operands]
        result = self.value(call.name, operands, ir.TensorType((1,), call.result), **call.attrs)
        return self.element(result, [self.constant(0)])
