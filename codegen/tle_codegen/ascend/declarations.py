"""The ops and attributes that the passes for Ascend make. ``lowering/vendor_ops.py`` lowers them."""

from functools import partial

from tle_codegen import ir
from tle_codegen.linalg.declarations import BOX_OPS

_value = partial(ir.declare, level=ir.Level.LOWERED)

# Annotates a value for the vendor compiler.
_value("ascend.mark", "value", "annotations", results=0)
# Blocks pass between these two one at a time.
_value("ascend.lock", "", "first_core_only?", synchronises=True)
_value("ascend.unlock", "lock", "first_core_only?", results=0, synchronises=True)
# Waits until the queues of the core are empty.
ir.declare("ascend.drain", "", "core", results=0, level=ir.Level.THREADS, synchronises=True)
# The cube and the vector cores of a block drain their queues and wait for each other.
_value("ascend.join_cores", results=0, synchronises=True)
# The address of the block's own area of global memory. `lay_out_workspace` adds where that lies.
ir.declare("ascend.workspace", "", "area bytes depth? stride?", level=ir.Level.THREADS)
# Which of the launch's blocks this is, and how many there are.
ir.declare("ascend.block_index block_count", pure=True)
# A `memory.load` of what another core may have written.
_value("ascend.load_uncached", "base offset", reads="base")
# The same tensor, as the result of a vector instruction.
_value("ascend.in_ub", "tensor", rules=[ir.rules.one_type])
# A `memory.freeze` that hides which part was loaded.
_value("ascend.freeze_whole", "buffer", reads="buffer")
# An operand of a dot, in a buffer that stays in L1.
ir.declare("ascend.read_operand", "buffer", reads="buffer", discardable=True, level=ir.Level.THREADS)
# Fills such a buffer with zeros, by a load of no rows from `address`.
_value("ascend.clear", "address buffer", results=0, writes="buffer")
# The maximum with zero, which the cube can take as it stores a product.
_value("ascend.relu", "tensor", rules=[ir.rules.one_type])
# A cast with a mode of rounding.
_value("ascend.round", "tensor", "mode", rules=[ir.rules.one_shape])
# The vendor's own lowering of a function, such as `triton_gather`.
_value("ascend.call", "values*", "callee")

# The cube loads this operand of a dot by itself, or this buffer of operands stays in L1.
ir.declare_signals(["tt.load", "tle.copy", "tle.alloc", "memory.load", *BOX_OPS], "for_cube")
# This copy is spelled as the vendor's load.
ir.declare_signals(["memory.read_box"], "vendor_load")
# This address in the workspace is reached as a view of the workspace's argument.
ir.declare_signals(["tt.int_to_ptr"], "through_argument")
# The vector cores share this loop's iterations.
ir.declare_signals(["scf.for"], "bind_sub_block")
