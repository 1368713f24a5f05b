"""The ops that the lowering to Linalg makes, for global memory and for the scratch in which tensors are put together.

An address is a pointer in ``base`` until ``pointers_to_offsets``, and then a ``base`` and an ``offset`` in elements.
``local`` is a buffer, or a tensor if it is only read. A box has a start, a size and a stride in global memory for each
axis of ``local``, and its address is that of its first element. ``memory.freeze`` makes a tensor of scratch that is not
touched again.
"""

from functools import partial

from tle_codegen import ir

_value = partial(ir.declare, level=ir.Level.LOWERED)
_statement = partial(_value, results=0)
#: An access keeps the attributes of the op that it comes from.
_ACCESS = "cache? evict? volatile? bounded? kind? sem? scope?"
_box = partial(
    _statement,
    operands="base offset? local starts* sizes* strides*",
    attrs=_ACCESS,
    counts=lambda op: dict.fromkeys(("starts", "sizes", "strides"), (len(op.operands) - 2) // 3),
)
_atomic = partial(_value, attrs=_ACCESS, synchronises=True)

BOX_OPS = (
    _box("memory.read_box", reads="base", writes="local")
    | _box("memory.write_box", reads="local", writes="base")
    | _box("memory.update_box", reads="base local", writes="base")
)
_value("memory.load", "base offset?", _ACCESS, reads="base")
_statement("memory.store", "base offset? value", _ACCESS, writes="base")
_atomic("memory.atomic_rmw", "base offset? value", reads="base", writes="base")
_atomic("memory.atomic_cas", "base offset? expected value", reads="base", writes="base")
_atomic("memory.atomic_load", "base offset?", reads="base")
_atomic("memory.atomic_store", "base offset? value", results=0, writes="base")

_value("memory.scratch")
_statement(
    "memory.fill",
    "buffer value sizes* starts*",
    writes="buffer",
    counts=lambda op: {"sizes": len(op.operands[0].shape)},
)
_value("memory.get", "buffer index*", reads="buffer")
_statement("memory.set", "buffer value index*", writes="buffer")
_value("memory.freeze", "buffer", reads="buffer")
# ``BUFFER_ACCESSES`` on the contents of a view with these strides. A scatter gives the new contents, and may give
# the old values.
_on_contents = partial(ir.declare, level=ir.Level.RESOLVED, pure=True)
_on_contents("memory.gather", "contents offsets mask", "distances")
_on_contents("memory.scatter", "contents offsets mask value expected?", "kind distances", results=None)
_value("libm.call", "values*", "symbol")

# Why the compiler made this loop over elements: "read", "write", "atomic" or "compute".
ir.declare_signals(["scf.for"], "element_loop")
