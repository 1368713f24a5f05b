"""The keywords of a launch that are not kernel arguments. All are accepted on every target."""

from __future__ import annotations

import dataclasses
import difflib
import warnings
from collections.abc import Mapping
from typing import Any

from triton import knobs
from triton.backends.amd.compiler import HIPOptions
from triton.backends.nvidia.compiler import CUDAOptions
from triton.runtime.jit import JITFunction

from tle_codegen.compat.jit import definition_of
from tle_codegen.errors import KernelWarning

_STOCK_OPTIONS = frozenset(field.name for kind in (CUDAOptions, HIPOptions) for field in dataclasses.fields(kind))
_ASCEND_NAMES = {
    "buffering": """multibuffer limit_auto_multi_buffer_only_for_local_buffer enable_ubuf_saving
        limit_auto_multi_buffer_of_local_buffer set_workspace_multibuffer""",
    "cores": """enable_mixed_cv enable_auto_bind_sub_block enable_hivm_auto_cv_balance tile_mix_vector_loop
        tile_mix_cube_loop enable_nd2nz_on_vector disable_auto_cv_work_space_manage""",
    "syncs": "disable_auto_inject_block_sync unit_flag sync_solver inject_barrier_all inject_block_all",
    "modes": "compile_mode force_simt_only auto_blockify_size enable_auto_vectorize_v2",
    "scheduling": "add_auto_scheduling enable_dynamic_cv_pipeline",
}
#: The forks' options that no target uses, by the reason.
_IGNORED_ASCEND_NAMES = {
    "it steers a pass of the Ascend forks that TLE does not have": """optimize_dynamic_offset enable_linearize
        enable_mask_fallback_conversion enable_select_analysis enable_sync_block_lock auto_tile_and_bind_subblock
        enable_auto_blockify has_auto_blockify_blacklist_op superblock_factor grid_num_tiles enable_cube_block_merge
        intra_cache_num inter_cache_num load_cache_num buf_slot_num_of_veccore buf_slot_num_of_crosscore
        buf_slot_num_of_gm enable_buffer_insert_optimization enable_cross_if_fusion enable_reduce_sum_strength
        enable_ub_refine_opt enable_graph_optimize graph_optimize_emit_remarks graph_optimize_rule_mask rule_mask
        graph_optimize_max_rewrites_per_function graph_optimize_ub_capacity_bytes enable_costmodel_backend""",
    "TLE leaves this setting of Huawei's compiler at its default": """enable_flatten enable_drop_unit_dims
        disable_size_align_for_cast disable_tightly_coupled_buffer_reuse enable_vf_fusion vf_merge_level vf_fusion_mode
        auto_vectorize_v2_max_fused_ops_num prevec_max_fused_ops_num hfusion_enable_multiple_consumer_fusion
        enable_cce_vf_auto_sync enable_cce_vf_remove_membar enable_vf_stack_limit enable_preload storage_align
        ops_reorder code_motion limit_auto_multi_buffer_buffer multibuffer_mode plan_memory_strategy bisheng_options
        enable_hivm_batch_matmul enable_legacy_insert_load_store_for_mix_cv""",
    "TLE does not use Ascend's SIMT mode": """force_simt_template shared_mem_dynamic_size simt_stack_limit disable_fma
        enable_simt_reorder_instruction simt_reorder_instruction enable_bishengir_simt_optimization
        simt_optimization_mode auto_simt_scope_mode auto_simt_scope_dump auto_simt_scope_margin""",
    "TLE works this out itself": """parallel_mode mix_mode use_bytecode llvm_version kernel_name compile_on_910_95
        enable_npu_compile allow_fp8e4nv deprecated_fp8_dtypes""",
    "it is left over from older releases of Triton": """num_buffers_warp_spec num_consumer_groups reg_dec_producer
        reg_inc_consumer enable_warp_specialization enable_persistent optimize_epilogue cluster_dims""",
    "a launch goes to the current stream": "stream",
}
_IN_SOME_TRITON = """launch_cooperative_grid launch_pdl ptx_options ptx_version enable_reflect_ftz schedule_hint clc
    sched4reg min_shared_mem fpsan_homomorphic_casts llvm_fn_attrs wgp_cu_mode kpack"""
_IGNORED_ASCEND = {name: reason for reason, names in _IGNORED_ASCEND_NAMES.items() for name in names.split()}
_IGNORED = {
    **_IGNORED_ASCEND,
    **dict.fromkeys(set(_IN_SOME_TRITON.split()) - _STOCK_OPTIONS, "this version of Triton does not have it"),
    **dict.fromkeys(("arch", "backend_name", "warp_size"), "the target decides it"),
    "instrumentation_mode": "Triton's instrumentation does not reach a kernel that TLE compiles",
}
ASCEND_OPTIONS = frozenset([*" ".join(_ASCEND_NAMES.values()).split(), *_IGNORED_ASCEND]) - _STOCK_OPTIONS
LAUNCH_OPTIONS = ASCEND_OPTIONS.union(["schedule"], _STOCK_OPTIONS, _IGNORED)


def checked_options(kernel: JITFunction, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set and that some target uses, in a fixed order."""
    for name in sorted(options.keys() - LAUNCH_OPTIONS):
        nearest = difflib.get_close_matches(name, [*LAUNCH_OPTIONS, *kernel.arg_names], n=1)
        advice = f"; did you mean {nearest[0]!r}?" if nearest else ""
        # KeyError, as from a stock launch.
        raise KeyError(f"{name!r} is neither an argument of {kernel.__name__} nor a launch option{advice}")
    options = {"instrumentation_mode": knobs.compilation.instrumentation_mode or None, **options}
    given = {name: value for name, value in sorted(options.items()) if value is not None}
    for name in given:
        if name in _IGNORED:
            _warn_once(kernel, f"the launch option {name} has no effect: {_IGNORED[name]}")
    return {name: value for name, value in given.items() if name not in _IGNORED}


def _warn_once(kernel: JITFunction, message: str) -> None:
    """The warning is about the kernel, and not about one of its forms, so it is not kept with a compiled one."""
    said = kernel.__dict__.setdefault("_tle_warnings", set())
    if message not in said:
        said.add(message)
        location = definition_of(kernel)
        warnings.warn_explicit(message, KernelWarning, location.file, location.line)
