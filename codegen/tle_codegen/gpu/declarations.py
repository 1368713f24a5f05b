"""The ops of Triton's and LLVM's dialects that the GPU passes make, and the attributes by which those passes signal."""

from functools import partial

from tle_codegen import ir
from tle_codegen.compat.gpu_stages import IDENTITY

_value = partial(ir.declare, level=ir.Level.LOWERED)
_statement = partial(_value, results=0)

#: These mean what they mean to Triton, which is given them as they stand and checks their types.
TRITON_OPS = (
    _value("ttg.convert_layout", "tensor")
    | _value("ttg.local_alloc", "", "alignment?")
    | _statement("ttg.local_dealloc", "memory")
    | _value("ttg.local_load", "memory token", reads="memory")
    | _value(
        "ttg.async_copy_global_to_local",
        "pointers memory mask?",
        "operandSegmentSizes cache? evict? cachePolicy?",
        reads="pointers",
        writes="memory",
    )
    | _value("ttg.async_commit_group", "token")
    | _value("ttg.async_wait", "token", "num", synchronises=True)
    | _value("ttg.warp_specialize", "captures*", "partitionNumWarps requestedRegisters", results=None, regions=2)
    | _statement("ttg.warp_specialize.partitions", "captures*", regions=None, terminator=True)
    | _statement("ttg.warp_yield warp_return", "values*", terminator=True)
    | _value("tt.make_tensor_descriptor", "base layout*", "padding")
    | _value("tt.descriptor_load", "descriptor offsets*")
    | _statement("tt.descriptor_store descriptor_reduce", "descriptor value offsets*", "kind?")
    | _statement("llvm.inline_asm", "values*", "asm_string constraints has_side_effects", opaque=True)
    | _value("llvm.mlir.undef")
    | _value("llvm.bitcast ptrtoint inttoptr", "value")
    | _value("llvm.load", "address", "alignment")
    | _statement("llvm.store", "value address", "alignment")
    | _value("llvm.atomicrmw", "address value", "bin_op ordering syncscope alignment")
    | _value("llvm.cmpxchg", "address expected value", "success_ordering failure_ordering syncscope alignment")
    | _value("rocdl.workitem.id.x")
    | _value("llvm.extractvalue", "struct", "position")
    | _value("llvm.insertvalue", "struct value", "position")
    | _value("llvm.extractelement", "vector index")
    | _value("llvm.insertelement", "vector value index")
    | _value("builtin.unrealized_conversion_cast", "value", "tle.type?")
)
#: Triton's ``tt`` ops of these names, on tensors with a layout.
BRIDGE_OPS = (
    _value("bridge.bitcast broadcast", "tensor")
    | _value("bridge.trans", "tensor", "order")
    | _value("bridge.expand_dims", "tensor", "axis")
    | _value("bridge.make_range", "", "start end")
    | _value("bridge.gather", "tensor indices", f"axis efficient_layout {IDENTITY}")
)

# A descriptor of Triton's, and the accesses to it. Until they become Triton's ops, `base` tells our passes the tensor.
ir.declare("tma.describe", "base layout*", "padding", pure=True)
_written = partial(ir.declare, operands="base descriptor value offsets*", results=0, writes="base")
TMA_ACCESSES = (
    ir.declare("tma.load", "base descriptor offsets*", reads="base", discardable=True)
    | _written("tma.store")
    | _written("tma.reduce", attrs="kind", reads="base")
)

# A barrier for this many threads, which Triton is not to see.
ir.declare_signals(["tt.barrier"], "hidden_for")
# It waits for no other program, and only orders this thread's accesses for the cluster.
ir.declare_signals(["tle.cluster_barrier"], "only_fences")
# The stores with one number are the pieces of one store.
ir.declare_signals(["tt.store"], "piece_of")
#: The hint on a copy or a store that was an access to a descriptor.
DESCRIBED = "described"
#: The hint on a copy that all programs of a cluster make.
MULTICAST = "multicast"
