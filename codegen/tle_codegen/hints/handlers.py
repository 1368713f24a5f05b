"""The hints of the built-in targets. Their lowerings read them from ``op.hints``."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from tle_codegen.errors import CompileError
from tle_codegen.hints.manager import BaseHintHandler
from tle_codegen.hints.view import HintedOp

Places = Mapping[str, Collection[str]]


class CommonHints(BaseHintHandler):
    hints: ClassVar[Places] = {"inter_no_alias": ["tle.copy"], "bitwise_mask": []}

    def apply(self, op: HintedOp, name: str, value: Any) -> None:
        if name == "bitwise_mask":
            raise CompileError(
                "the hint 'bitwise_mask' would change results; unpack the bits in the kernel", op.location
            )
        super().apply(op, name, value)


class NvidiaHints(CommonHints):
    hints: ClassVar[Places] = {**CommonHints.hints, "shared_memory": ["tt.load"], "multicast": ["tle.copy", "tt.load"]}


class AmdHints(CommonHints):
    hints: ClassVar[Places] = {
        **CommonHints.hints,
        "tiles_per_warp": ["tt.dot", "tt.dot_scaled"],
        "bypass_lds": ["tt.load"],
    }


class AscendHints(CommonHints):
    hints: ClassVar[Places] = {
        **CommonHints.hints,
        "dot_pad_only_k": [],
        "bind_sub_block": ["scf.for"],
        "mayDiscretememaccess": [],
        "disable_bubble_up": [],
        "hivm.multi_buffer": [],
        "hivm.tile_mix_cube_num": [],
    }
