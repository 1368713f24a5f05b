"""IR while Triton's code generator is building it.

These classes answer to the method names of Triton's MLIR bindings. Pending IR still has functions, calls and
branches between blocks; the inliner turns it into TLE IR proper.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.hints import Hint
from tle_codegen.location import Location

_TERMINATORS = ir.ops.TERMINATORS | {"cf.br", "cf.cond_br"}


class Handle(ir.Value):
    __slots__ = ()

    def get_type(self) -> ir.Type:
        return self.type

    def get_loc(self) -> None:
        """Locations belong to operations."""

    def set_loc(self, location: object) -> None:
        """Locations belong to operations."""

    def replace_all_uses_with(self, index: Handle) -> None:
        """Triton calls this for one purpose: to swap the placeholder of a loop's index once the body is built."""
        body = index.owner.parent if isinstance(index.owner, ir.Operation) else index.owner
        assert isinstance(body, PendingBlock) and self.op is not None
        self.op.attrs["stale_index"] = self.name
        body.index_facts = {index: self.facts}
        for op in body.all_ops():
            op.operands = [index if operand is self else operand for operand in op.operands]


class PendingBlock(ir.Block):
    __slots__ = ("index_facts", "region")
    region: PendingRegion

    def __init__(self, region: PendingRegion, arg_types: Iterable[ir.Type] = ()) -> None:
        super().__init__()
        self.args = [Handle(type, self) for type in arg_types]
        #: In the body of a ``for`` loop, the promises about its index, which Triton drops.
        self.index_facts: dict[Handle, dict[str, tuple[int, ...]]] = {}
        region.push_back(self)

    def all_ops(self) -> Iterator[PendingOp]:
        for op in self.ops:
            assert isinstance(op, PendingOp)
            yield op
            for region in op.pending_regions:
                for block in region.blocks:
                    yield from block.all_ops()

    def arg(self, index: int) -> ir.Value:
        return self.args[index]

    def add_argument(self, type: ir.Type, location: object = None) -> None:
        self.args.append(Handle(type, self))

    add_argument_at = add_argument

    def get_parent(self) -> PendingRegion:
        return self.region

    def has_terminator(self) -> bool:
        return bool(self.ops) and self.ops[-1].name in _TERMINATORS

    def erase(self) -> None:
        self.region.blocks.remove(self)

    def merge_block_before(self, destination: PendingBlock) -> None:
        for op in self.ops:
            op.parent = destination
        destination.ops[:0] = self.ops
        self.erase()


class PendingRegion:
    def __init__(self) -> None:
        self.blocks: list[PendingBlock] = []

    def size(self) -> int:
        return len(self.blocks)

    def push_back(self, block: PendingBlock) -> None:
        block.region = self
        self.blocks.append(block)


class PendingOp(ir.Operation):
    __slots__ = ("advice", "pending_regions")

    def __init__(
        self,
        name: str,
        operands: Iterable[ir.Value],
        result_types: Iterable[ir.Type],
        attrs: dict[str, Any],
        location: Location | None,
    ) -> None:
        super().__init__(name, operands, (), attrs, (), location)
        self.results = [Handle(type, self) for type in result_types]
        self.pending_regions: list[PendingRegion] = []
        #: The hints in force here, outermost first.
        self.advice: tuple[Hint, ...] = ()

    def with_regions(self, count: int, arg_types: Sequence[ir.Type] | None = None) -> PendingOp:
        """Adds regions. With ``arg_types``, each starts with a block."""
        self.pending_regions = [PendingRegion() for _ in range(count)]
        if arg_types is not None:
            for region in self.pending_regions:
                PendingBlock(region, arg_types)
        return self

    def set_attr(self, name: str, value: object) -> None:
        self.attrs["disable_licm" if name == "llvm.loop_annotation" else name.removeprefix("tt.")] = value

    def verify(self) -> bool:
        """The whole function is verified after inlining."""
        return True

    def get_result(self, index: int) -> ir.Value:
        return self.results[index]

    def get_num_results(self) -> int:
        return len(self.results)

    def get_region(self, index: int) -> PendingRegion:
        return self.pending_regions[index]

    def get_before(self) -> PendingRegion:
        return self.pending_regions[0]

    def get_after(self) -> PendingRegion:
        return self.pending_regions[1]

    def get_body(self, index: int = 0) -> PendingBlock:
        return self.pending_regions[index].blocks[0]

    def get_then_block(self) -> PendingBlock:
        return self.get_body(0)

    def get_else_block(self) -> PendingBlock:
        return self.get_body(1)

    def get_induction_var(self) -> ir.Value:
        return self.get_body().args[0]


class PendingFunction:
    def __init__(self, name: str, signature: tuple[list[ir.Type], list[ir.Type]]) -> None:
        self.name = name
        self.region = PendingRegion()
        self.reset_type(signature)

    def reset_type(self, signature: tuple[list[ir.Type], list[ir.Type]]) -> None:
        self.arg_types, self.result_types = signature

    @property
    def entry(self) -> PendingBlock:
        return self.region.blocks[0]

    def add_entry_block(self) -> PendingBlock:
        return PendingBlock(self.region, self.arg_types)

    def args(self, index: int) -> ir.Value:
        return self.entry.args[index]

    def get_num_args(self) -> int:
        return len(self.arg_types)

    def set_arg_attr(self, index: int, name: str, value: int) -> None:
        self.args(index).facts[name] = (value,)

    def finalize(self) -> None:
        """Nothing is pending."""


class PendingModule:
    def __init__(self) -> None:
        self.functions: dict[str, PendingFunction] = {}

    @property
    def kernel(self) -> PendingFunction:
        return next(iter(self.functions.values()))

    def keep_promises_about_indices(self) -> None:
        blocks = (block for function in self.functions.values() for block in function.region.blocks)
        for loop in (op for block in blocks for op in block.all_ops() if op.name == "scf.for"):
            for index, facts in loop.get_body().index_facts.items():
                index.facts.update(facts)

    def has_function(self, name: str) -> bool:
        return name in self.functions

    def get_function(self, name: str) -> PendingFunction:
        return self.functions[name]

    def push_back(self, function: PendingFunction) -> None:
        self.functions[function.name] = function

    def verify(self) -> bool:
        """The whole function is verified after inlining."""
        return True
