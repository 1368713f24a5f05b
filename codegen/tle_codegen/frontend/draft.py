"""IR while Triton's code generator is building it.

These classes answer to the method names of Triton's MLIR bindings. A draft still has functions, calls and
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
        assert isinstance(body, DraftBlock) and self.op is not None
        self.op.attrs["stale_index"] = self.name
        for op in body.all_ops():
            op.operands = [index if operand is self else operand for operand in op.operands]


class DraftBlock(ir.Block):
    __slots__ = ("region",)
    region: DraftRegion

    def __init__(self, region: DraftRegion, arg_types: Iterable[ir.Type] = ()) -> None:
        super().__init__()
        self.args = [Handle(type, self) for type in arg_types]
        region.push_back(self)

    def all_ops(self) -> Iterator[DraftOp]:
        for op in self.ops:
            assert isinstance(op, DraftOp)
            yield op
            for region in op.drafts:
                for block in region.blocks:
                    yield from block.all_ops()

    def arg(self, index: int) -> ir.Value:
        return self.args[index]

    def add_argument(self, type: ir.Type, location: object = None) -> None:
        self.args.append(Handle(type, self))

    add_argument_at = add_argument

    def get_parent(self) -> DraftRegion:
        return self.region

    def has_terminator(self) -> bool:
        return bool(self.ops) and self.ops[-1].name in _TERMINATORS

    def erase(self) -> None:
        self.region.blocks.remove(self)

    def merge_block_before(self, destination: DraftBlock) -> None:
        for op in self.ops:
            op.parent = destination
        destination.ops[:0] = self.ops
        self.erase()


class DraftRegion:
    def __init__(self) -> None:
        self.blocks: list[DraftBlock] = []

    def size(self) -> int:
        return len(self.blocks)

    def push_back(self, block: DraftBlock) -> None:
        block.region = self
        self.blocks.append(block)


class DraftOp(ir.Operation):
    __slots__ = ("advice", "drafts")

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
        self.drafts: list[DraftRegion] = []
        #: The hints in force here, outermost first.
        self.advice: tuple[Hint, ...] = ()

    def with_regions(self, count: int, arg_types: Sequence[ir.Type] | None = None) -> DraftOp:
        """Adds regions. With ``arg_types``, each starts with a block."""
        self.drafts = [DraftRegion() for _ in range(count)]
        if arg_types is not None:
            for region in self.drafts:
                DraftBlock(region, arg_types)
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

    def get_region(self, index: int) -> DraftRegion:
        return self.drafts[index]

    def get_before(self) -> DraftRegion:
        return self.drafts[0]

    def get_after(self) -> DraftRegion:
        return self.drafts[1]

    def get_body(self, index: int = 0) -> DraftBlock:
        return self.drafts[index].blocks[0]

    def get_then_block(self) -> DraftBlock:
        return self.get_body(0)

    def get_else_block(self) -> DraftBlock:
        return self.get_body(1)

    def get_induction_var(self) -> ir.Value:
        return self.get_body().args[0]


class DraftFunction:
    def __init__(self, name: str, signature: tuple[list[ir.Type], list[ir.Type]]) -> None:
        self.name = name
        self.region = DraftRegion()
        self.reset_type(signature)

    def reset_type(self, signature: tuple[list[ir.Type], list[ir.Type]]) -> None:
        self.arg_types, self.result_types = signature

    @property
    def entry(self) -> DraftBlock:
        return self.region.blocks[0]

    def add_entry_block(self) -> DraftBlock:
        return DraftBlock(self.region, self.arg_types)

    def args(self, index: int) -> ir.Value:
        return self.entry.args[index]

    def get_num_args(self) -> int:
        return len(self.arg_types)

    def set_arg_attr(self, index: int, name: str, value: int) -> None:
        self.args(index).facts[name] = (value,)

    def finalize(self) -> None:
        """Nothing is pending."""


class DraftModule:
    def __init__(self) -> None:
        self.functions: dict[str, DraftFunction] = {}

    @property
    def kernel(self) -> DraftFunction:
        return next(iter(self.functions.values()))

    def has_function(self, name: str) -> bool:
        return name in self.functions

    def get_function(self, name: str) -> DraftFunction:
        return self.functions[name]

    def push_back(self, function: DraftFunction) -> None:
        self.functions[function.name] = function

    def verify(self) -> bool:
        """The whole function is verified after inlining."""
        return True
