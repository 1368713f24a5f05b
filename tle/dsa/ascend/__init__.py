"""Address spaces, events and the vendor extensions, with all of :mod:`tle.dsa`. They work on every target."""

from tle import dsa as _dsa
from tle.dsa import *  # noqa: F403
from tle.dsa._buffer import AddressSpace
from tle.dsa._hints import compile_hint, multibuffer
from tle.dsa._scopes import PIPE, scope, sub_vec_id, sub_vec_num, sync_block_all, sync_block_set, sync_block_wait

UB = AddressSpace.UB
L1 = AddressSpace.L1
L0A = AddressSpace.L0A
L0B = AddressSpace.L0B
L0C = AddressSpace.L0C

__all__ = [
    "L0A", "L0B", "L0C", "L1", "PIPE", "UB", "compile_hint", "multibuffer", "scope", "sub_vec_id", "sub_vec_num",
    "sync_block_all", "sync_block_set", "sync_block_wait",
]  # fmt: skip
__all__ += _dsa.__all__
