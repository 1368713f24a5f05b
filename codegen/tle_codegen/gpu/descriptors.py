"""Keeps tensor descriptors on TMA, where a GPU has it.

A kernel that may take the shared-memory path has each load of a descriptor turned into a copy, which that path gives to
TMA. Any other kernel leaves its descriptors to Triton, which then treats it as it would without TLE.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, is_write
from tle_codegen.analysis.dependence import may_synchronise
from tle_codegen.analysis.integers import IntegerAnalysis
from tle_codegen.analysis.pointers import pointer_sources
from tle_codegen.compat import gpu_syntax
from tle_codegen.gpu import ttir
from tle_codegen.gpu.bridge import foreign
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import DESCRIBED, MULTICAST, TMA_ACCESSES
from tle_codegen.gpu.formulas import Formula
from tle_codegen.gpu.hopper.placement import OPERAND_SPACES
from tle_codegen.gpu.movement import padded
from tle_codegen.gpu.tensor_maps import ALIGNMENT, MAX_SIZE, HostDescriptor, Requirement
from tle_codegen.machine import Feature
from tle_codegen.passes import expand_descriptors, simplify
from tle_codegen.passes.descriptors import DescriptorExpander, index_ranges, locate

_MAX_RANK = 5
#: A lower bound below this comes from the type of some unknown number.
_MIN_KNOWN_OFFSET = -(1 << 16)
#: Triton's number for each kind of atomic that TMA has, and the types that it has them for.
_REDUCTIONS = {"fadd": 1, "add": 1, "min": 2, "max": 3, "and": 6, "or": 7, "xor": 8}
_REDUCED_TYPES = (ir.F16, ir.BF16, ir.F32, ir.I32)


def leaves_descriptors_to_triton(function: ir.Function, context: GpuContext) -> bool:
    types = (op.result.type for op in function.walk() if op.name == "tle.alloc")
    has_shared = any(isinstance(type, ir.BufferType) and type.space in OPERAND_SPACES for type in types)
    offsets = (offset for op in function.walk() if op.name == "tle.subview" for offset in op.named.offsets)
    has_shared |= None in map(ir.constant_of, offsets)
    may_share = context.architecture.has(Feature.ASYNC_DOT) and not context.obstacle
    return not (may_share and (has_shared or function.contains("tle.scope")))


def lower_descriptors(function: ir.Function, context: GpuContext) -> ir.Function:
    function = _with_promises(function, context)
    kind = _Keeper if leaves_descriptors_to_triton(function, context) else _Stager
    return expand_descriptors(simplify(kind(function, context).run(function)))


def _lose_tma(context: GpuContext, access: ir.Operation, cause: str) -> None:
    context.fall_back(f"this access to a descriptor does not use TMA, because {cause}", access.location)


def report_plain_accesses(function: ir.Function, context: GpuContext) -> None:
    for op in function.walk():
        if op.hints.get(DESCRIBED) and op.name != "tle.async_copy":
            cause = "its block or the end of its rows is not aligned, it has no buffer, or other lines write its tensor"
            _lose_tma(context, op, cause)


def _parts(make: ir.Operation) -> tuple[ir.Value, ir.Value, list[ir.Value], list[ir.Value]]:
    """The base, whether the padding is NaN, the sizes and the strides."""
    (base, nan, *layout), rank = make.operands, len(make.result.shape)
    return base, nan, layout[:rank], layout[rank:]


def _origins(function: ir.Function) -> dict[ir.Operation, list[ir.Operation]]:
    """For each access to a descriptor, the ops that may have made that."""
    earlier = defaultdict(list)
    for source, destination in (edge for op in function.walk() for edge in ir.flow.region_edges(op)):
        earlier[destination].append(source)
    return {
        op: [
            make
            for value in ir.flow.reachable([op.named.descriptor], earlier)
            if (make := value.defined_by("tle.make_descriptor"))
        ]
        for op in function.walk()
        if op.name in ir.ops.DESCRIPTOR_ACCESSES
    }


def _with_promises(function: ir.Function, context: GpuContext) -> ir.Function:
    """Triton's descriptors promise aligned rows. The launch tests what it can of that, and the rest is trusted."""
    function = ir.Rewriter().run(function)
    sources = pointer_sources(function)
    written = {make for op, makes in _origins(function).items() if is_write(op) for make in makes}
    for make in (op for op in function.walk() if op.name == "tle.make_descriptor"):
        base, _, (*_, width), (*strides, _) = _parts(make)
        size = ir.pointee_of(base.type).bytes
        if make in written and ir.constant_of(width) is None and (formula := Formula.of(width)):
            _promise(width, ALIGNMENT // size)  # TMA writes all of the last 16 bytes that it touches in a row.
            allowed = range(0, 1 << 31, ALIGNMENT // size)
            context.require(Requirement("the last size of a descriptor that is written", formula, allowed))
        if make.attrs.get("from_host") or any(source.op for source in sources[base]):
            _promise(base, ALIGNMENT)
        for stride in (stride for stride in strides if ir.constant_of(stride) is None):
            _promise(stride, ALIGNMENT // size)
            if formula := Formula.of(stride):
                context.require(Requirement("a descriptor's stride", formula, range(0, 1 << 36, ALIGNMENT // size)))
    return function


def _promise(value: ir.Value, divisor: int) -> None:
    value.facts["tt.divisibility"] = max(value.facts.get("tt.divisibility", ()), (divisor,))
    if cast := value.defined_by("arith.extsi"):
        _promise(cast.operands[0], divisor)


class _Stager(DescriptorExpander):
    """A load goes to the buffer that its result is written to, or else to a new one."""

    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        super().__init__()
        self.context, self.users = context, function.users()
        self.bypassed: set[ir.Operation] = set()
        #: The load, the pointers, the mask and the padding of the copy that each of these writes becomes.
        self.merged: dict[ir.Operation, tuple[ir.Operation, ir.Value, ir.Value, ir.Value]] = {}

    def describe(self, op: ir.Operation) -> list[ir.Value]:
        base, nan, *layout = super().describe(op)
        if op.attrs.get("from_host"):
            flag = Formula.of(op.named.pads_with_nan)
            assert flag
            self.context.require(Requirement("a descriptor's choice of NaN as its padding", flag, range(1)))
            nan, layout[-1] = self.constant(0, ir.I1), self.constant(1, ir.I64)
        return [base, nan, *layout]

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.bypassed:
            return op.results
        if op.name == "tt.reshape" and (earlier := self[op.operands[0]].defined_by("tt.reshape")):
            return [self.reshape(earlier.operands[0], op.result.shape)]
        if op not in self.merged:
            return super().rewrite(op)
        self._copy(self[op.named.buffer], *self.merged[op])
        return []

    def _copy(
        self, buffer: ir.Value, load: ir.Operation, pointers: ir.Value, mask: ir.Value, padding: ir.Value
    ) -> None:
        if buffer.shape != pointers.shape:
            buffer = self.subview(buffer, [self.constant(0)] * len(buffer.shape), pointers.shape)
        copy = self.copy(ir.Copy(pointers, buffer, (), mask, padding))
        copy.hints[DESCRIBED] = True
        if load.hints.get(MULTICAST):
            copy.hints[MULTICAST], copy.location = True, load.location

    def access(self, op: ir.Operation) -> None:
        if op.name not in ("tle.descriptor_load", "tle.descriptor_store") or op.attrs.get("volatile"):
            _lose_tma(self.context, op, "a kernel with shared buffers or roles has it only for loads and stores")
            return super().access(op)
        block, (base, nan, *layout) = op.named.descriptor.shape, self.parts[op.named.descriptor]
        axes = list(zip(block, self.mapped(op.named.offsets), layout, layout[len(block) :]))
        inside = self.constant(1, ir.I1)
        for _, offset, size, stride in (axis for axis in axes[:-1] if axis[0] == 1):
            base = self.value("tt.addptr", [base, self.binary("muli", offset, stride)], base.type)
            inside = self.binary(
                "andi", inside, self.compare("ult", offset, self.int_cast(self.binary("maxsi", size, 0), ir.I64))
            )
        shape, offsets, sizes, strides = zip(*(axis for axis in axes[:-1] if axis[0] > 1), axes[-1])
        pointers, mask = locate(self, base, sizes, strides, index_ranges(self, offsets, shape))
        assert mask
        mask, data = (
            self.binary("andi", mask, self.splat(inside, shape)),
            ir.TensorType(shape, ir.pointee_of(base.type)),
        )
        if not op.results:
            self.op("tt.store", [pointers, self.reshape(self[op.named.value], shape), mask], **op.attrs).hints[
                DESCRIBED
            ] = True
            return None
        assert isinstance(data.element, ir.ScalarType)
        padding = self.constant(0, data) if ir.constant_of(nan) == 0 else self.padding(nan, data)
        if write := self._write_of(op, shape):
            self.merged[write] = op, pointers, mask, padding
            return None
        buffer = self.value("tle.alloc", [], ir.BufferType(shape, data.element, ir.Space.L1))
        buffer.name = op.result.name or "a descriptor's block"
        self._copy(buffer, op, pointers, mask, padding)
        return self.bind(op.results, [self.reshape(self.to_tensor(buffer), block)])

    def _write_of(self, load: ir.Operation, shape: tuple[int, ...]) -> ir.Operation | None:
        """The write of a loaded block to a buffer, if that is its only use and the load can as well be made there."""
        write, *others = self.users.get(load.result, [load])
        reshapes = [write] if write.name == "tt.reshape" and not others else []
        if reshapes:
            write, *others = self.users.get(write.result, [load])
        if others or write.name != "tle.write" or write.named.mask or write.parent is not load.parent:
            return None
        assert load.parent
        between = load.parent.ops[load.parent.ops.index(load) + 1 : load.parent.ops.index(write)]
        sizes = write.named.buffer.shape
        if sizes != (1,) * (len(sizes) - len(shape)) + shape or any(
            op.regions or is_write(op) or may_synchronise(op) for op in between
        ):
            return None
        self.bypassed.update(reshapes)
        return write


def _type_of(descriptor: ir.Value) -> ir.Type:
    element = ir.pointee_of(descriptor.type)
    return foreign(gpu_syntax.descriptor_type(descriptor.shape, f"{'' if element.is_float else 's'}{element}"))


class _Keeper(DescriptorExpander):
    """A descriptor's last part is Triton's own. Whichever of its parts no access needs are removed afterwards."""

    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        super().__init__()
        self.context, self.integers = context, IntegerAnalysis(may_overflow=False)
        #: The accesses that Triton gets, and the descriptors that they may use.
        self.kept: set[ir.Operation] = set()
        for op, makes in _origins(function).items():
            if obstacle := next(filter(None, [self._access_obstacle(op, makes), *map(self._obstacle, makes)]), None):
                _lose_tma(context, op, obstacle)
            else:
                self.kept.update([op, *makes])

    def _obstacle(self, make: ir.Operation) -> str | None:
        (base, nan, _, (*strides, last)), block = _parts(make), make.result.shape
        element = ir.pointee_of(base.type)
        if len(block) > _MAX_RANK or block != tuple(map(padded, block)) or block[-1] * element.bytes < ALIGNMENT:
            return f"its block is not made of up to {_MAX_RANK} powers of two, with rows of {ALIGNMENT} bytes or more"
        if make.attrs.get("from_host"):
            return None
        if ir.constant_of(last) != 1 or ir.constant_of(nan) is None:
            return "its last stride is not the constant 1, or its padding is chosen at run time"
        divisors = [
            self.integers.of(base).divisor,
            *(self.integers.of(each).divisor * element.bytes for each in strides),
        ]
        return None if min(divisors) >= ALIGNMENT else f"its rows are not known to be aligned to {ALIGNMENT} bytes"

    def _access_obstacle(self, op: ir.Operation, makes: list[ir.Operation]) -> str | None:
        element = ir.pointee_of(op.named.descriptor.type)
        if not hasattr(op.named, "offsets"):
            return "it gathers or scatters"
        if "kind" in op.attrs and not (op.attrs["kind"] in _REDUCTIONS and element in _REDUCED_TYPES):
            return "TMA has no such atomic"
        facts = [self.integers.of(offset) for offset in op.named.offsets]
        if facts[-1].divisor * element.bytes < ALIGNMENT:
            return f"its last offset is not known to be a multiple of {ALIGNMENT} bytes"
        if not op.results and any(_MIN_KNOWN_OFFSET < each.range.low < 0 for each in facts):
            return "it may write at a negative offset"
        widths = (self.integers.of(_parts(make)[2][-1]) for make in makes)
        if not op.results and any(width.divisor * element.bytes < ALIGNMENT for width in widths):
            return f"it writes rows whose length is not known to be a multiple of {ALIGNMENT} bytes"
        return None

    def part_types(self, old: ir.Value) -> Sequence[ir.Type] | None:
        parts = super().part_types(old)
        return parts and [*parts, _type_of(old)]

    def run(self, function: ir.Function) -> ir.Function:
        self.arguments = ir.Block().args
        function = super().run(function)
        for argument in self.arguments:
            argument.owner = function.body
        function.body.args += self.arguments
        return function

    def describe(self, op: ir.Operation) -> list[ir.Value]:
        (base, nan, sizes, strides), type = _parts(op), _type_of(op.result)
        if op not in self.kept:
            return [*super().describe(op), self.poison(type)]
        for formula in filter(None, map(Formula.of, sizes)):
            self.context.require(Requirement("a descriptor's size", formula, range(1, 1 << 31)))
        if op.attrs.get("from_host"):
            assert isinstance(base.owner, ir.Block)
            self.context.descriptors.append(HostDescriptor(base.owner.args.index(base), op.result.shape))
            # Triton's launcher passes the sizes and the strides after a descriptor.
            handle, *_ = added = ir.Block([type, *(value.type for value in sizes + strides)]).args
            self.arguments += added
        else:
            padding = 2 if ir.constant_of(nan) else 1
            handle = self.value("tma.describe", self.mapped([base, *sizes, *strides]), type, padding=padding)
        return [*super().describe(op), handle]

    def access(self, op: ir.Operation) -> None:
        if op not in self.kept:
            return super().access(op)
        base, *_, handle = self.parts[op.named.descriptor]
        offsets = [self._narrowed(offset) for offset in self.mapped(op.named.offsets)]
        attrs = {"kind": _REDUCTIONS[op.attrs["kind"]]} if "kind" in op.attrs else {}
        operands = [base, handle, *([] if op.results else [self[op.named.value]]), *offsets]
        new = self.op(op.name.replace("tle.descriptor_", "tma."), operands, [each.type for each in op.results], **attrs)
        ir.inherit(op.results, new.results)
        return self.bind(op.results, new.results)

    def _narrowed(self, offset: ir.Value) -> ir.Value:
        cast = offset.defined_by("arith.extsi")
        return self.int_cast(cast.operands[0] if cast else self.clamp(offset, -MAX_SIZE, MAX_SIZE), ir.I32)


def finish_descriptors(function: ir.Function) -> ir.Function:
    """Makes Triton's own ops of the accesses, and has each barrier order TMA's accesses as it does the others."""
    writes = [op for op in function.walk() if op.name in ("tma.store", "tma.reduce")]
    return _Finisher({later for later in writes if any(_may_overtake(later, op, writes) for op in writes)}).run(
        function
    )


def _may_overtake(later: ir.Operation, earlier: ir.Operation, writes: list[ir.Operation]) -> bool:
    """Triton waits only until a store has read its block, so two stores to one place could land in either order."""
    repeats = any(outer.name in LOOPS and outer in earlier.ancestors() for outer in later.ancestors())
    return "tma.store" in (later.name, earlier.name) and (repeats or writes.index(earlier) < writes.index(later))


class _Finisher(ir.Rewriter):
    def __init__(self, waiting: set[ir.Operation]) -> None:
        super().__init__()
        #: The stores that wait for the earlier ones. Triton's own barrier before each then holds for all threads.
        self.waiting = {op for op in waiting if not any(outer.attrs.get("warp_specialize") for outer in op.ancestors())}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.barrier" or op in self.waiting:
            code = "cp.async.bulk.wait_group 0;" + " fence.proxy.async;" * (op.name == "tt.barrier")
            self.op("llvm.inline_asm", asm_string=code, constraints="~{memory}", has_side_effects=ttir.UNIT)
        if op.name not in (*TMA_ACCESSES, "tma.describe"):
            return super().rewrite(op)
        is_access = op.name in TMA_ACCESSES
        new = self.clone(op, self.mapped(op.operands[is_access:]))
        new.name = op.name.replace("tma.", "tt.descriptor_") if is_access else "tt.make_tensor_descriptor"
        return new.results


def restrain_specialisation(function: ir.Function, context: GpuContext) -> ir.Function:
    """On Hopper, Triton gives roles only to a loop that loads by TMA, and fails on some others that ask for them."""
    function = ir.Rewriter().run(function)
    for loop in (op for op in function.walk() if op.attrs.get("warp_specialize")):
        if not context.may_specialise:
            context.fall_back("the loop is not warp-specialised, because Triton fails on that", loop.location)
        has_tma = any(op.name == "tma.load" for op in loop.walk()) or not context.architecture.has(Feature.WARP_ROLES)
        loop.attrs["warp_specialize"] = context.may_specialise and has_tma
    return function
