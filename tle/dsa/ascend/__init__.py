"""Events and the vendor extensions, with all of :mod:`tle.dsa`. They work on every target."""

from tle import dsa as _dsa
from tle.dsa import *  # noqa: F403
from tle.dsa._buffer import AddressSpace as AddressSpace
from tle.dsa._hints import compile_hint, multibuffer
from tle.dsa._scopes import PIPE, scope, sub_vec_id, sub_vec_num, sync_block_all, sync_block_set, sync_block_wait
from tle.dsa._slices import extract_element as get_element
from tle.dsa.ascend import libdevice
from tle.dsa.ascend._custom import CORE, MODE, custom, int64, register_custom_op
from tle.dsa.ascend._indexing import gather_out_to_ub, index_put, index_select_simd, scatter_ub_to_out
from tle.dsa.ascend._stages import SyncSpec, pipe_scheduler, run_pipe
from tle.dsa.ascend._vectors import FixpipeDMAMode, FixpipeDualDstMode, cast, fixpipe, flip, sort

# FlagTree's other names for these.
raw = custom
run_pipeline = run_pipe

__all__ = [
    "CORE", "MODE", "PIPE", "FixpipeDMAMode", "FixpipeDualDstMode", "SyncSpec", "cast", "compile_hint", "custom",
    "fixpipe", "flip", "gather_out_to_ub", "get_element", "index_put", "index_select_simd", "int64", "libdevice",
    "multibuffer", "pipe_scheduler", "raw", "register_custom_op", "run_pipe", "run_pipeline", "scatter_ub_to_out",
    "scope", "sort", "sub_vec_id", "sub_vec_num", "sync_block_all", "sync_block_set", "sync_block_wait",
]  # fmt: skip
__all__ += _dsa.__all__
