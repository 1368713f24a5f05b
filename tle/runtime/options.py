"""The keywords of a launch that are not kernel arguments. All are accepted on every target."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Any

from triton.runtime.jit import JITFunction

_STOCK_NAMES = {
    "Triton": "debug num_warps num_stages num_ctas maxnreg enable_fp_fusion extern_libs ir_override sanitize_overflow",
    "NVIDIA": "launch_cooperative_grid launch_pdl ptx_options ptx_version enable_reflect_ftz",
    "AMD": "waves_per_eu matrix_instr_nonkdim kpack allow_flush_denorm schedule_hint",
}
_ASCEND_NAMES = {
    "buffering": """multibuffer limit_auto_multi_buffer_only_for_local_buffer enable_ubuf_saving
        limit_auto_multi_buffer_of_local_buffer set_workspace_multibuffer""",
    "cores": """enable_mixed_cv enable_auto_bind_sub_block enable_hivm_auto_cv_balance tile_mix_vector_loop
        tile_mix_cube_loop enable_nd2nz_on_vector disable_auto_cv_work_space_manage""",
    "syncs": "disable_auto_inject_block_sync unit_flag sync_solver inject_barrier_all inject_block_all",
    "modes": "compile_mode force_simt_only auto_blockify_size use_bytecode",
    "triton-ascend's own passes, which TLE does not have": """optimize_dynamic_offset enable_mask_fallback_conversion
        enable_select_analysis enable_sync_block_lock auto_tile_and_bind_subblock add_auto_scheduling
        force_simt_template parallel_mode mix_mode""",
    "tuning that TLE leaves at its default": """enable_flatten enable_drop_unit_dims disable_size_align_for_cast
        disable_tightly_coupled_buffer_reuse enable_vf_fusion vf_merge_level enable_auto_vectorize_v2
        auto_vectorize_v2_max_fused_ops_num prevec_max_fused_ops_num hfusion_enable_multiple_consumer_fusion
        enable_cce_vf_auto_sync enable_cce_vf_remove_membar shared_mem_dynamic_size simt_stack_limit
        enable_simt_reorder_instruction enable_bishengir_simt_optimization""",
}
ASCEND_OPTIONS = frozenset(" ".join(_ASCEND_NAMES.values()).split())
LAUNCH_OPTIONS = ASCEND_OPTIONS.union(["schedule"], " ".join(_STOCK_NAMES.values()).split())


def checked_options(kernel: JITFunction, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, in a fixed order."""
    for name in sorted(options.keys() - LAUNCH_OPTIONS):
        nearest = difflib.get_close_matches(name, [*LAUNCH_OPTIONS, *kernel.arg_names], n=1)
        advice = f"; did you mean {nearest[0]!r}?" if nearest else ""
        # KeyError, as from a stock launch.
        raise KeyError(f"{name!r} is neither an argument of {kernel.__name__} nor a launch option{advice}")
    return {name: value for name, value in sorted(options.items()) if value is not None}
