"""The hint ``shared_memory``: a load goes to shared memory by an asynchronous copy, and is read from there."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.integers import Vectors
from tle_codegen.compat.gpu_worker import Output
from tle_codegen.gpu import ttir
from tle_codegen.gpu.bridge import encoded, foreign, layout_text
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hints.advice import Advisor
from tle_codegen.machine import Feature

_HINT = "shared_memory"
_MIN_COPY_BYTES = 4
_TOKEN = foreign("!ttg.async.token")


class StagingAdvisor(Advisor):
    hints = (_HINT,)

    def __init__(self, function: ir.Function, plain: Output, context: GpuContext) -> None:
        super().__init__(function, plain, context)
        self.vectors = Vectors()
        self.staged: list[ir.Operation] = []

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.load" and op.hints.get(_HINT):
            if obstacle := self._obstacle(op):
                self.obstacles[_HINT, op.location] = obstacle
            else:
                self.staged.append(op)
                self.changed = True
                return [self._stage(op)]
        return super().rewrite(op)

    def judge(self, output: Output, failure: str | None) -> None:
        outcomes = self.obstacles if failure else self.effects
        for load in self.staged:
            outcomes[_HINT, load.location] = failure or "the load is an asynchronous copy through shared memory"

    def _obstacle(self, load: ir.Operation) -> str | None:
        pointers, mask = (*load.operands, None)[:2]
        assert pointers
        if not self.context.architecture.has(Feature.ASYNC_COPY):
            return f"{self.context.architecture} has no asynchronous copies"
        if not pointers.shape or load.attrs.get("volatile"):
            return "a scalar or volatile load cannot be an asynchronous copy"
        width = _MIN_COPY_BYTES // load.result.element.bytes
        if width > 1 and math.prod(pointers.shape) < width * self.threads:
            return f"a copy moves at least {_MIN_COPY_BYTES} bytes, and the tile has fewer than that for each thread"
        if width > 1 and self.vectors.widest(pointers, mask, width) < width:
            return (
                f"a copy moves at least {_MIN_COPY_BYTES} bytes, and these elements are not known to be adjacent, "
                f"aligned and masked in groups of {width}"
            )
        return None

    def _stage(self, load: ir.Operation) -> ir.Value:
        """The copy writes zeros to the elements that are masked off, so ``other`` is selected afterwards."""
        shape, element = load.result.shape, load.result.element
        operands, plain = self.mapped(load.operands), self.default_encoding(shape)
        order = list(reversed(range(len(shape))))
        layout = layout_text("swizzled_shared", vec=1, perPhase=1, maxPhase=1, order=order)
        type = foreign(f"!ttg.memdesc<{'x'.join(map(str, shape))}x{element}, {layout}, #ttg.shared_memory, mutable>")
        pointers, *mask = (self.enter(operand, plain) for operand in operands[:2])
        memory = self.value("ttg.local_alloc", [], type)
        attrs = {**ttir.cache_policy(load), "operandSegmentSizes": (1, 1, len(mask), 0)}
        token = self.value("ttg.async_copy_global_to_local", [pointers, memory, *mask], _TOKEN, **attrs)
        token = self.value("ttg.async_wait", [self.value("ttg.async_commit_group", [token], _TOKEN)], _TOKEN, num=0)
        loaded = self.value("ttg.local_load", [memory, token], encoded(shape, element, plain))
        tensor = self.leave(loaded, load.result.type)
        return self.select(operands[1], tensor, operands[2]) if len(operands) == 3 else tensor
