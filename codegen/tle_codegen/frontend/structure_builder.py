"""The half of our stand-in for Triton's builder that makes functions, blocks and control flow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.frontend.pending_ir import PendingBlock, PendingFunction, PendingModule, PendingOp, PendingRegion
from tle_codegen.hints import Hint

Signature = tuple[list[ir.Type], list[ir.Type]]


class StructureBuilder(ir.Builder):
    block: PendingBlock

    def __init__(self) -> None:
        # Default arguments are evaluated before the function has a block.
        super().__init__(PendingBlock(PendingRegion()))
        self.position: int | None = None
        self.advice: tuple[Hint, ...] = ()

    def op(
        self,
        name: str,
        operands: Iterable[ir.Value] = (),
        result_types: Iterable[ir.Type] = (),
        regions: Iterable[ir.Block] = (),
        /,
        **attrs: Any,
    ) -> PendingOp:
        assert not regions, "a pending op gets its regions from with_regions()"
        op = PendingOp(name, operands, result_types, attrs, self.location)
        op.parent, op.advice = self.block, self.advice
        if self.position is None:
            self.block.ops.append(op)
        else:
            self.block.ops.insert(self.position, op)
            self.position += 1
        return op

    def constant_here(self, value: ir.Value) -> int | float | None:
        """The number that a variable got in this very block. From further out, a loop or a guard may intervene."""
        return ir.constant_of(value) if value.op and value.op.parent is self.block else None

    # Locations: our code generator sets `location` for each node it visits.

    def get_loc(self) -> None:
        return None

    def set_loc(self, *location: object) -> None:
        return None

    # Insertion points and blocks

    def get_insertion_block(self) -> PendingBlock:
        return self.block

    def get_insertion_point(self) -> tuple[PendingBlock, int | None]:
        return self.block, self.position

    def restore_insertion_point(self, point: tuple[PendingBlock, int | None]) -> None:
        self.block, self.position = point

    def set_insertion_point_to_start(self, block: PendingBlock) -> None:
        self.block, self.position = block, 0 if block.ops else None

    def set_insertion_point_to_end(self, block: PendingBlock) -> None:
        self.block, self.position = block, None

    def new_block(self) -> PendingBlock:
        return PendingBlock(PendingRegion())

    def create_block(self) -> PendingBlock:
        return self.create_block_with_parent(self.block.region, [])

    def create_block_with_parent(self, region: PendingRegion, arg_types: Sequence[ir.Type]) -> PendingBlock:
        self.set_insertion_point_to_end(PendingBlock(region, arg_types))
        return self.block

    # Functions

    def create_module(self) -> PendingModule:
        return PendingModule()

    def get_function_ty(self, arg_types: Sequence[ir.Type], result_types: Sequence[ir.Type]) -> Signature:
        return list(arg_types), list(result_types)

    def get_or_insert_function(
        self, module: PendingModule, name: str, signature: Signature, *_: object
    ) -> PendingFunction:
        return PendingFunction(name, signature)

    def call(self, function: PendingFunction, args: Sequence[ir.Value]) -> PendingOp:
        return self.op("tt.call", args, function.result_types, callee=function)

    def ret(self, values: Sequence[ir.Value]) -> None:
        self.op("tt.return", values)

    # Control flow

    def create_branch(self, block: PendingBlock, args: Sequence[ir.Value]) -> None:
        self.op("cf.br", args, successors=[block])

    def create_cond_branch(self, condition: ir.Value, then: PendingBlock, otherwise: PendingBlock) -> None:
        self.op("cf.cond_br", [condition], successors=[then, otherwise])

    def create_if_op(self, types: Sequence[ir.Type], condition: ir.Value, with_else: bool) -> PendingOp:
        if condition.shape:
            raise TypeError("a condition must be a scalar; use tl.where to choose element by element")
        return self.op("scf.if", [condition], types).with_regions(2, [])

    def create_for_op(self, lower: ir.Value, upper: ir.Value, step: ir.Value, inits: Sequence[ir.Value]) -> PendingOp:
        if self.constant_here(step) == 0:
            raise ValueError("a loop's step must not be zero")
        types = [value.type for value in inits]
        return self.op("scf.for", [lower, upper, step, *inits], types).with_regions(1, [lower.type, *types])

    def create_while_op(self, types: Sequence[ir.Type], inits: Sequence[ir.Value]) -> PendingOp:
        return self.op("scf.while", inits, types).with_regions(2)

    def create_condition_op(self, condition: ir.Value, args: Sequence[ir.Value]) -> None:
        if condition.shape:
            raise TypeError("the condition of a while loop must be a scalar")
        if condition.type != ir.I1:
            condition = self.compare("une" if condition.element.is_float else "ne", condition, 0)
        self.op("scf.condition", [condition, *args])

    def create_yield_op(self, values: Sequence[ir.Value]) -> None:
        self.op("scf.yield", values)

    def create_reduce_ret(self, *values: ir.Value) -> None:
        self.create_yield_op(values)

    create_scan_ret = create_reduce_ret
    create_map_elementwise_ret = create_yield_op

    # Loop attributes

    def get_int32_attr(self, value: Any) -> int:
        return int(value)

    def get_unit_attr(self) -> bool:
        return True

    get_disable_loop_licm_attr = get_unit_attr
