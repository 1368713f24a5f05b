"""Loops that tell the compiler more than ``range`` does."""

from __future__ import annotations

from typing import Any

from tle.dsa import _arguments as check
from tle_codegen.compat.language import unwrap
from tle_codegen.frontend.statements import MAX_STAGES, LoopIterator


def _count(name: str, value: Any, minimum: int, maximum: int) -> int | None:
    if unwrap(value) is None:
        return None
    (count,) = check.constants(name, unwrap(value), 1, minimum)
    if count > maximum:
        raise ValueError(f"`{name}` can be at most {maximum}, not {count}")
    return count


def _bounds(*arguments: Any) -> list[Any]:
    return [None if unwrap(argument) is None else argument for argument in arguments]


class pipeline(LoopIterator):
    """``range``, with the loop's copies into buffers started ``num_stages - 1`` iterations early.

    The compiler keeps ``num_stages`` copies of each such buffer, so that copying overlaps computing. The default is 2,
    or on a GPU the launch's ``num_stages``. Results never change, whatever the trip count.
    """

    def __init__(
        self, arg1: Any, arg2: Any = None, step: Any = None, num_stages: Any = None, loop_unroll_factor: Any = None
    ) -> None:
        stages = _count("num_stages", num_stages, 0, MAX_STAGES)
        unroll = _count("loop_unroll_factor", loop_unroll_factor, 1, 1024)
        attrs = {"pipeline": 0 if stages is None else max(stages, 1), "loop_unroll_factor": unroll}  # 0 is the default
        super().__init__(_bounds(arg1, arg2, step), attrs)


class parallel(LoopIterator):
    """``range``, with the author's promise that the iterations are independent. The checker tests that promise.

    On Ascend, ``bind_sub_block`` asks for the iterations to be shared between the two vector cores.
    """

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: Any = None,
        loop_unroll_factor: Any = None,
        bind_sub_block: Any = False,
    ) -> None:
        stages = _count("num_stages", num_stages, 0, MAX_STAGES)
        unroll = _count("loop_unroll_factor", loop_unroll_factor, 1, 1024)
        attrs = {"parallel": True, "num_stages": stages, "loop_unroll_factor": unroll}
        super().__init__(_bounds(arg1, arg2, step), attrs, {"bind_sub_block": True} if unwrap(bind_sub_block) else {})
