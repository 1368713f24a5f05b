"""From parsed TTIR to one inlined, structured function of TLE IR, and so to its access graph.

Only what the graph needs is carried over, so that function is not fit to be compiled.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tle_codegen import ir, mlir_text
from tle_codegen.analysis.accesses import build_access_graph
from tle_codegen.analysis.graph import AccessGraph, Refusal
from tle_codegen.analysis.ttir import syntax
from tle_codegen.analysis.ttir.syntax import CustomOp
from tle_codegen.errors import CompileError
from tle_codegen.location import Location

#: Code after a branch is copied into both of its sides, which could double it again and again.
_MAX_BLOCKS = 5000

_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
#: The analysis knows nothing of the values that these ops of stock Triton's make.
_FOREIGN = ir.declare("tt.approx_divf reshape_in_any_order cat_in_any_order", "values*") | ir.declare(
    "arith.bitcast ceildivsi ceildivui floordivsi addui_extended mulsi_extended mului_extended", "values*", results=None
)
_KNOWN = ir.ops.PURE | ir.ops.ATOMICS | ir.ops.LIBDEVICE_MATH | _FOREIGN | {"tt.load", "tt.store"}
_WITHOUT_ACCESSES = (
    "tt.print", "tt.assert", "llvm.intr.assume", "gpu.barrier", "ttg.barrier", "ttg.local_barrier",
    "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents",
)  # fmt: skip
_YIELDS = ("scf.yield", "tt.return", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, AssertionError, RecursionError, CompileError)


class _Descriptor(NamedTuple):
    base: ir.Value
    shape: Sequence[ir.Value]
    strides: Sequence[ir.Value]


def parse_ttir(text: str) -> AccessGraph:
    """The access graph of TTIR that any stock Triton from 3.6 to 3.9 printed, such as ``compiled.asm["ttir"]``.

    Raises:
        Refusal: The text is no TTIR, or holds something that cannot be read. Its ``kind`` says which.
    """
    try:
        return build_access_graph(ir.verify(_Converter(syntax.parse(text)).convert()))
    except _MALFORMED as error:
        # Triton verifies what it prints, so an op that lacks an operand, a type or an attribute is not its own.
        detail = error if isinstance(error, mlir_text.ParseError | CompileError) else "an op is malformed"
        raise Refusal("unparsable", f"this is not TTIR: {detail}") from error


def _location(location: mlir_text.Location | None) -> Location | None:
    if location is None or location.file is None:
        return _location(location.caller) if location else None
    return Location(location.file, location.line, caller=_location(location.caller))


def _name(value: mlir_text.Value) -> str:
    return value.location.name or "" if value.location else ""


class _Converter(ir.Builder):
    def __init__(self, module: mlir_text.Op) -> None:
        super().__init__(ir.Block())
        self._functions = {op.attributes["sym_name"]: op for op in module.walk() if op.name == "tt.func"}
        self._values: dict[mlir_text.Value, ir.Value] = {}
        self._descriptors: dict[mlir_text.Value, _Descriptor] = {}
        self._open_blocks: list[mlir_text.Block] = []
        self._blocks_converted = 0

    def convert(self) -> ir.Function:
        kernels = [op for op in self._functions.values() if op.attributes.get("sym_visibility", "public") == "public"]
        if len(kernels) != 1:
            raise Refusal("unparsable", f"expected one public function, not {len(kernels)}")
        (kernel,) = kernels
        self.location = location = _location(kernel.location)
        self.block = body = ir.Block(self._type(argument.type) for argument in kernel.body.arguments)
        for argument, value in zip(kernel.body.arguments, body.args):
            value.name = _name(argument) or argument.name.removeprefix("%")
        self._inline(kernel.body, body.args)
        self.op("tt.return")
        return ir.Function(kernel.attributes["sym_name"], body, location)

    def _type(self, type: mlir_text.Type) -> Any:
        match type:
            case mlir_text.ScalarType(name) if name in ir.types.SCALARS:
                return ir.types.SCALARS[name]
            case mlir_text.ShapedType("tensor", shape, element, None, None):
                return ir.shaped([int(size or 0) for size in shape], self._type(element))
            case mlir_text.DialectType("tt.ptr", body) if not body.startswith("tensor"):
                return ir.PointerType(self._type(mlir_text.parse_attributes(body)[0]))
            case mlir_text.DialectType("tt.ptr"):
                name = "a block pointer (Triton's `ttir` stage removes them)"
            case mlir_text.ShapedType():
                name = "a tensor with a layout"
            case _:
                name = getattr(type, "name", "a function")
        raise Refusal("out-of-vocabulary", f"values of this type are not supported: {name}", self.location)

    def _mapped(self, values: Sequence[mlir_text.Value]) -> list[ir.Value]:
        if any(value in self._descriptors for value in values):
            raise Refusal("out-of-vocabulary", "a tensor descriptor is passed on or chosen", self.location)
        return [self._values[value] for value in values]

    def _inline(self, block: mlir_text.Block, arguments: Sequence[ir.Value]) -> list[ir.Value]:
        """Emits a block and all that it branches to, and returns what they yield."""
        self._blocks_converted += 1
        if block in self._open_blocks or self._blocks_converted > _MAX_BLOCKS:
            raise Refusal("control-flow", "the branches or calls form a cycle, or too many paths", self.location)
        self._open_blocks.append(block)
        self._values.update(zip(block.arguments, arguments, strict=True))
        results: list[ir.Value] = []
        for op in block.ops:
            self.location = _location(op.location) or self.location
            results = self._convert(op)
            self._values.update(zip(op.results, results))
            for old, new in zip(op.results, results):
                new.name = new.name or _name(old)
        self._open_blocks.pop()
        return results if block.ops and not block.ops[-1].results else []

    def _region(self, region: mlir_text.Region, types: Sequence[ir.Type]) -> ir.Block:
        return self.region(types, lambda *arguments: self._inline(region.blocks[0], arguments))

    def _convert(self, op: mlir_text.Op) -> list[ir.Value]:
        """The op's results, or for a terminator what it yields."""
        if op.name in _WITHOUT_ACCESSES:
            return []
        if op.name == "tt.make_tensor_descriptor":
            base, *sizes = self._mapped(op.operands)
            self._descriptors[op.results[0]] = _Descriptor(base, sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :])
            return []
        if op.name in ("tt.descriptor_load", "tt.descriptor_store"):
            return self._descriptor_access(op)
        operands = self._mapped(op.operands)
        if op.name in (*_YIELDS, "scf.condition"):
            return operands
        if op.name == "tt.call":
            return self._inline(self._functions[op.attributes["callee"].name].body, operands)
        if op.name.startswith(("cf.", "scf.")):
            return self._control_flow(op, operands)
        if op.name == "arith.constant":
            return [self._constant(op)]
        if op.name not in _KNOWN:
            raise Refusal("out-of-vocabulary", f"{op.name} is not supported", self.location)
        reorders = op.name == "tt.cat" or "allow_reorder" in (*op.attributes, *getattr(op, "words", ()))
        regions = [
            self._region(each, [self._type(arg.type) for arg in each.blocks[0].arguments]) for each in op.regions
        ]
        name = f"{op.name}_in_any_order" if reorders else op.name
        unread = {attr: None for attr, is_required in ir.DECLARATIONS[name].attrs.items() if is_required}
        return self.op(name, operands, self._result_types(op, operands), regions, **unread | _attributes(op)).results

    def _result_types(self, op: mlir_text.Op, operands: Sequence[ir.Value]) -> list[ir.Type]:
        if not isinstance(op, CustomOp) or not op.results:
            return [self._type(result.type) for result in op.results]
        if op.result_types:
            return [self._type(type) for type in op.result_types] * (2 if op.name == "tt.split" else 1)
        if op.name in ("arith.cmpi", "arith.cmpf"):
            return [ir.shaped(operands[0].shape, ir.I1)]
        if op.name == "tt.load":
            return [ir.shaped(operands[0].shape, ir.pointee_of(operands[0].type))]
        if op.name == "tt.unsplat":
            return [operands[0].element]
        return [self._type(op.types[-1 if op.name == "arith.select" else 0])]

    def _constant(self, op: mlir_text.Op) -> ir.Value:
        (type,), value = self._result_types(op, []), op.attributes["value"]
        numbers = set(value.values) if isinstance(value, mlir_text.Dense) else {value}
        return self.constant(numbers.pop(), type) if len(numbers) == 1 else self.poison(type)

    def _control_flow(self, op: mlir_text.Op, operands: list[ir.Value]) -> list[ir.Value]:
        if op.name == "cf.br":
            return self._inline(op.successors[0], operands)
        if op.name == "cf.cond_br":
            split = op.successor_starts[1] if isinstance(op, CustomOp) else 1 + len(op.operand_groups()[1])
            return self.if_(
                operands[0],
                lambda: self._inline(op.successors[0], operands[1:split]),
                lambda: self._inline(op.successors[1], operands[split:]),
            )
        if op.name == "scf.if":
            regions = [region if region.blocks else mlir_text.Region([mlir_text.Block()]) for region in op.regions]
            blocks = [self._region(region, []) for region in [*regions, mlir_text.Region([mlir_text.Block()])][:2]]
            yielded = blocks[0].terminator.operands
        elif op.name == "scf.for" and not {"unsigned", "unsignedCmp"} & {*op.attributes, *getattr(op, "words", ())}:
            yielded = operands[3:]
            blocks = [self._region(op.regions[0], [value.type for value in (operands[0], *yielded)])]
        elif op.name == "scf.while":
            test = self._region(op.regions[0], [value.type for value in operands])
            test.terminator.name = "scf.condition"
            yielded = test.terminator.operands[1:]
            blocks = [test, self._region(op.regions[1], [value.type for value in yielded])]
        else:
            raise Refusal("control-flow", f"this form of {op.name} is not supported", self.location)
        return self.op(op.name, operands, [value.type for value in yielded], blocks).results

    def _descriptor_access(self, op: mlir_text.Op) -> list[ir.Value]:
        """The hardware leaves out what lies beyond the descriptor's shape, as a mask would."""
        base, sizes, strides = self._descriptors[op.operands[0]]
        operands = self._mapped(op.operands[1:])
        stored = [value for value in operands if value.shape]
        tile = stored[0].shape if stored else ir.shape_of(self._result_types(op, [])[0])
        shape = (1,) * (len(sizes) - len(tile)) + tile
        pointers, mask = self.splat(base, shape), self.constant(1, ir.shaped(shape, ir.I1))
        for axis, start in enumerate(value for value in operands if not value.shape):
            index = self.binary("addi", self.along(self.arange(0, shape[axis]), axis, shape), self.splat(start, shape))
            mask = self.binary("andi", mask, self.compare("sge", index, 0))
            mask = self.binary("andi", mask, self.compare("slt", index, self.splat(sizes[axis], shape)))
            offsets = self.binary("muli", self.int_cast(index, ir.I64), self.splat(strides[axis], shape))
            pointers = self.value("tt.addptr", [pointers, offsets], pointers.type)
        if stored:
            return self.op("tt.store", [pointers, self.reshape(stored[0], shape), mask]).results
        return [self.reshape(self.value("tt.load", [pointers, mask], ir.shaped(shape, ir.pointee_of(base.type))), tile)]


def _attributes(op: mlir_text.Op) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        key: op.attributes[key] for key in ("axis", "start", "end", "pure") if key in op.attributes
    }
    words = getattr(op, "words", ())
    if op.name == "tt.trans":
        attributes["order"] = tuple(op.attributes["order"])
    elif op.name == "arith.cmpi":
        attributes["predicate"] = _PREDICATES[_PREDICATES.index(words[0]) if words else op.attributes["predicate"]]
    elif op.name in ("tt.get_program_id", "tt.get_num_programs") and words:
        attributes["axis"] = ("x", "y", "z").index(words[0])
    return attributes
