"""The declarations of the ops that all targets share, by family. docs/ir.md gives their meaning."""

from __future__ import annotations

from functools import partial

from tle_codegen.ir import rules
from tle_codegen.ir.core import Operation
from tle_codegen.ir.declarations import DECLARATIONS, Level, declare

_pure = partial(declare, pure=True)
_arithmetic = partial(_pure, rules=[rules.one_type])
_elementwise = partial(_pure, rules=[rules.one_shape])
_statement = partial(declare, results=0)
_external = partial(declare, pure=True, opaque=True)

#: Operands and result have one type.
ARITHMETIC = (
    _arithmetic("arith.addi subi muli andi ori xori shli shrsi shrui maxsi maxui minsi minui", "left right")
    | _arithmetic("arith.divsi divui remsi remui", "left right")
    | _arithmetic("arith.addf subf mulf divf remf maxnumf minnumf maximumf minimumf", "left right")
    | _arithmetic("tt.mulhiui precise_divf", "left right")
    | _arithmetic("math.absf absi ceil floor cos sin erf exp exp2 log log2 sqrt rsqrt", "value")
    | _arithmetic("arith.negf", "value")
    | _arithmetic("tt.precise_sqrt", "value")
    | _arithmetic("math.fma", "left right addend")
    | _arithmetic("tt.clampf", "value low high", "propagate_nan")
)
CASTS = (
    _elementwise("arith.extsi extui trunci extf sitofp uitofp fptosi fptoui", "value")
    | _elementwise("arith.truncf", "value", "rounding?")
    | _elementwise("tt.fp_to_fp", "value", "rounding?")
    | _elementwise("tt.bitcast ptr_to_int", "value")
    | _elementwise("tt.int_to_ptr", "value", "tensors?")
)
#: Each element of the result depends on that element of the operands alone.
ELEMENTWISE = (
    ARITHMETIC
    | CASTS
    | _elementwise("arith.cmpi cmpf", "left right", "predicate")
    | _pure("arith.select", "condition if_true if_false", rules=[rules.select])
    | _elementwise("tt.addptr", "pointers offsets")
    | _external("tt.extern_elementwise", "values*", "symbol libname? libpath? pure", rules=[rules.one_shape])
)
#: Elements move, and keep their values.
SHAPING = (
    _pure("tt.splat unsplat", "value")
    | _pure("tt.expand_dims", "tensor", "axis", rules=[rules.same_count])
    | _pure("tt.trans", "tensor", "order", rules=[rules.same_count])
    | _pure("tt.reshape", "tensor", rules=[rules.same_count])
    | _pure("tt.broadcast", "tensor", rules=[rules.broadcast])
    | _pure("tt.join cat", "left right")
    | _pure("tt.split", "tensor", results=2)
)
SLICES = (
    _pure("tle.extract_slice", "tensor offsets*", "strides in_range?", rules=[rules.window])
    | _pure("tle.insert_slice", "tensor part offsets*", "strides in_range?", rules=[rules.window])
    | _pure("tle.extract_element", "tensor offsets*", "in_range?", rules=[rules.window])
)

_pure("arith.constant", "", "value")
_pure("ub.poison", "", "stale_index?")
_pure("tt.get_program_id get_num_programs", "", "axis")
_pure("tle.sub_vec_id")
_pure("tt.make_range", "", "start end")
_pure("tt.dot", "left right accumulator", "precision max_imprecise?", rules=[rules.dot])
_pure(
    "tt.dot_scaled",
    "left right accumulator left_scale? right_scale?",
    "left_scaled right_scaled left_format right_format fast_math left_k_pack right_k_pack",
    counts=lambda op: {"left_scale": int(bool(op.attrs["left_scaled"]))},
)
_pure("tt.reduce", "tensors*", "axis", results=None, regions=1)
_pure("tt.scan", "tensors*", "axis reverse?", results=None, regions=1)
_pure("tt.map_elementwise", "tensors*", "pack", results=None, regions=1)
_pure("tle.sort", "tensor", "descending unsigned", rules=[rules.one_type])
_pure("tt.gather", "tensor indices", "axis")
_pure("tt.histogram", "values mask?")
_external("tt.elementwise_inline_asm", "values*", "asm constraints pure pack", results=None)
declare("tle.custom", "values*", "name symbol bitcode core pipe mode", results=None, opaque=True)

_access = partial(declare, pointwise=True, rules=[rules.one_shape, rules.access])
_access("tt.load", "pointers mask? other?", "cache? evict? volatile?", reads="pointers", discardable=True)
_access("tt.store", "pointers value mask?", "cache? evict?", results=0, writes="pointers")
_atomic = partial(declare, attrs="sem scope", pointwise=True, synchronises=True, rules=[rules.one_shape])
ATOMICS = (
    _atomic("tt.atomic_rmw", "pointers value mask?", attrs="kind sem scope", reads="pointers", writes="pointers")
    | _atomic("tt.atomic_cas", "pointers expected value", reads="pointers", writes="pointers")
    | _atomic("tt.atomic_load", "pointers mask?", reads="pointers")
    | _atomic("tt.atomic_store", "pointers value mask?", results=0, writes="pointers")
)

_pure("tle.make_descriptor", "base pads_with_nan layout*", "from_host?", rules=[rules.descriptor])
_described = partial(declare, rules=[rules.descriptor_access, rules.access])
_read = partial(_described, attrs="cache? evict? volatile?", reads="descriptor", discardable=True)
_written = partial(_described, attrs="cache? evict?", results=0, writes="descriptor")
DESCRIPTOR_ACCESSES = (
    _read("tle.descriptor_load", "descriptor offsets*")
    | _read("tle.descriptor_gather", "descriptor rows column")
    | _written("tle.descriptor_store", "descriptor value offsets*")
    | _written("tle.descriptor_scatter", "descriptor value rows column")
    | _written("tle.descriptor_reduce", "descriptor value offsets*", attrs="kind sem scope", reads="descriptor")
)


def _extents(copy: Operation) -> dict[str, int]:
    return {"extents": len(copy.operands[0].shape) if copy.attrs["bounded"] else 0}


_transfer = partial(declare, rules=[rules.one_shape, rules.tensor_and_buffer])
declare("tle.alloc", "", "shared? stages? addressed? address?", discardable=True)
_pure("tle.subview", "buffer offsets*", "strides", rules=[rules.window])
_transfer("tle.to_tensor", "buffer", reads="buffer", discardable=True)
_transfer("tle.write", "tensor buffer mask?", results=0, writes="buffer")
_statement(
    "tle.copy", "src dst extents* mask? other?", "bounded cache? evict?",
    reads="src", writes="dst", pointwise=True, counts=_extents, rules=[rules.copy],
)  # fmt: skip
BUFFER_ARITHMETIC = _statement(
    "tle.add sub mul div max min", "left right result", "unsigned",
    reads="left right", writes="result", rules=[rules.one_type],
)  # fmt: skip
_indexed = partial(declare, operands="buffer offsets mask value", attrs="remote?", rules=[rules.buffer_access])
#: What accesses through pointers into a buffer become.
BUFFER_ACCESSES = (
    _indexed("tle.buffer_load", operands="buffer offsets mask", reads="buffer", discardable=True)
    | _indexed("tle.buffer_store", results=0, writes="buffer")
    | _indexed(
        "tle.buffer_atomic", operands="buffer offsets mask value expected?", attrs="kind sem remote?",
        reads="buffer", writes="buffer",
    )
)  # fmt: skip

_sync = partial(_statement, synchronises=True)
declare("tle.pipe", "buffers*", "capacity name readers arrivals?", discardable=True)
_pipe_op = partial(_sync, operands="pipe step", rules=[rules.pipe_step])
PIPE_OPS = (
    _pipe_op("tle.pipe_acquire")
    | _pipe_op("tle.pipe_commit", attrs="ends_copy?")
    | _pipe_op("tle.pipe_wait pipe_release", attrs="reader")
)
SYNC_OPS = (
    PIPE_OPS
    | _sync(
        "tle.sync_block_set sync_block_wait", "event", "sender receiver sender_pipe receiver_pipe", rules=[rules.event]
    )
    | _sync("tle.sync_block_all", "", "mode event_id")
    | _sync("tle.event_set event_wait", "event", "channel", level=Level.THREADS, rules=[rules.event])
)
#: These wait for other programs.
MESH_BARRIERS = _sync("tle.cluster_barrier", "buffers*", "size", reads="buffers", writes="buffers") | _sync(
    "tle.grid_barrier"
)
_sync("tt.barrier grid_dependency_wait grid_dependency_launch_dependents")
_statement("tt.print", "values*", "prefix hex signed")
_statement("tt.assert", "condition", "message kind?")
_statement("tt.assume", "condition")

_control = partial(declare, results=None, regions=1, rules=[rules.yields])
_LOOP_ATTRS = "pipeline? parallel? num_stages? loop_unroll_factor? disallow_acc_multi_buffer? flatten? warp_specialize?"
_THREAD_ATTRS = "threads units? sizes? registers?"
CONTROL_FLOW = (
    _control("scf.for", "lower upper step inits*", f"{_LOOP_ATTRS} disable_licm?")
    | _control("scf.while", "inits*", "disable_licm?", regions=2, rules=[])
    | _control("scf.if", "condition", regions=2, rules=[rules.condition, rules.yields])
    | _control("tle.scope", "", "core_mode? role? size? registers?")
    | _control("tle.concurrent", "", _THREAD_ATTRS, regions=None, rules=[rules.yields, rules.threads])
)
TERMINATORS = (
    _statement("scf.yield", "values*", terminator=True)
    | _statement("scf.condition", "condition values*", terminator=True, rules=[rules.condition])
    | _statement("tt.return", "values*", terminator=True)
)

SHARED_OPS = frozenset(DECLARATIONS)
PURE = frozenset(name for name in SHARED_OPS if DECLARATIONS[name].pure)

_scheduled = partial(declare, level=Level.SCHEDULED)
_bulk = partial(_scheduled, results=0, counts=lambda op: {"box": 3 * len(op.operands[1].shape)}, rules=[rules.bulk])
#: Copies of a dense box, which hardware addresses and bounds. ``box`` has an index, a size and a stride for each axis.
BULK_COPIES = (
    _bulk("tle.bulk_load", "start dst box* mask?", "joins_next? evict?", reads="start", writes="dst", queue="loads")
    | _bulk("tle.bulk_fill", "start dst pipe step box* mask?", "evict?", reads="start", writes="dst", queue="fills")
    | _bulk("tle.bulk_store", "start src box* mask?", "repeats evict?", reads="src", writes="start", queue="stores")
)
#: A copy or a dot joins a queue, and takes effect at a ``tle.wait`` on that queue.
ASYNCHRONOUS_OPS = (
    _scheduled(
        "tle.async_copy", "src dst extents* mask? other?", "bounded vector joins_next? cache? evict?",
        results=0, reads="src", writes="dst", pointwise=True, queue="copies", counts=_extents, rules=[rules.copy],
    )
    | BULK_COPIES
    | _scheduled("tle.async_dot", "left right accumulator?", "transposed", reads="left right", queue="dots")
    | _scheduled("tle.dot_result", "accumulator", rules=[rules.one_type])
    | _scheduled("tle.wait", "", "queue pending", results=0)
    | _scheduled("tle.fence free_buffers", results=0)
)  # fmt: skip

#: More of MLIR's functions, which calls of libdevice become.
LIBDEVICE_MATH = declare(
    "math.acos acosh asin asinh atan atan2 atanh cbrt copysign cosh ctlz ctpop cttz expm1 log10 log1p powf "
    "round roundeven sinh tan tanh trunc",
    "values*", level=Level.LOWERED, rules=[rules.one_type],
)  # fmt: skip
