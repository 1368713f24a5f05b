"""The text of the vendor's ops. It is in generic form, because our own MLIR passes read it before the vendor's do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.ascend.lowering.atomics import FIRST_CORE_ONLY
from tle_codegen.ascend.lowering.events import route_from
from tle_codegen.linalg import Emitter, Lowering, Ref, type_text
from tle_codegen.linalg.ops import memory
from tle_codegen.linalg.text import Mixed, dictionary, join, quoted, typed

LOWERINGS: dict[str, Lowering] = {}
VENDOR_LOAD = "vendor_load"
#: MLIR looks up no symbol through an op that it does not know, such as a scope. So our passes must not see calls.
_HIDDEN_CALL = "ascend.hidden_call"
_ATOMIC_KINDS = {"add": "add", "fadd": "add", "max": "max", "min": "min"}
#: The vendor compiler's own syncs use this flag for nothing but such a meeting.
_JOIN_FLAG = 15
_BLOCK_QUERIES = {"ascend.block_index": "block_idx", "ascend.block_count": "block_num"}
_BARRIER_PIPES = {
    "all": ("tcube_pipe", "tvector_pipe"),
    "all_cube": ("tcube_pipe",),
    "all_vector": ("tvector_pipe",),
    "all_sub_vector": ("tvector_pipe",),
}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def _generic(
    emitter: Emitter, name: str, operands: Sequence[Ref], types: Sequence[Any] = (), attributes: Sequence[str] = ()
) -> list[Ref]:
    results = [emitter.fresh(type) for type in types]
    signature = f"({join(operand.type for operand in operands)}) -> ({join(result.type for result in results)})"
    text = f'"{name}"({join(operands)}){dictionary(attributes)} : {signature}'
    emitter.line(f"{join(results)} = {text}" if results else text)
    return results


def _segments(*sizes: int) -> str:
    return f"operandSegmentSizes = array<i32: {join(sizes)}>"


def _core(core: str) -> str:
    return f"#hivm.tcore_type<{core.upper()}>"


def _annotation(name: str, value: object) -> str:
    if value is True:
        return quoted(name)
    if isinstance(value, int):
        return f"{quoted(name)} = {value} : i32"
    return f"{quoted(name)} = " + (f"[{join(value)}]" if isinstance(value, tuple | list) else quoted(str(value)))


@lowers("ascend.mark")
def mark(emitter: Emitter, op: ir.Operation) -> None:
    attributes = [_annotation(name, value) for name, value in op.attrs["annotations"].items()]
    _generic(emitter, "annotation.mark", emitter.refs(op.operands), attributes=attributes)


@lowers("tle.scope")
def scope(emitter: Emitter, op: ir.Operation) -> None:
    emitter.raw('"scope.scope"() (')
    with emitter.region(""):
        emitter.lower(op.regions[0].ops[:-1])
        _generic(emitter, "scope.return", [])
    emitter.line(f"}}) {{hivm.tcore_type = {_core(op.attrs['core_mode'])}}} : () -> ()")


@lowers("tle.sync_block_set", "tle.sync_block_wait")
def sync(emitter: Emitter, op: ir.Operation) -> None:
    (event,) = op.operands
    constant = ir.constant_of(event)
    flag = emitter.shared(f"arith.extsi {emitter[event]} : i32 to i64", ir.I64) if constant is None else int(constant)
    _signal(emitter, op.name == "tle.sync_block_set", flag, op.attrs)


def _signal(emitter: Emitter, sets: bool, flag: Ref | int, route: Mapping[str, str]) -> None:
    attributes = [
        f"tcore_type = {_core(route['sender' if sets else 'receiver'])}",
        f"tpipe = #hivm.pipe<{route['sender_pipe']}>",
        f"pipe = #hivm.pipe<{route['receiver_pipe']}>",
    ]
    operands = [] if isinstance(flag, int) else [flag]
    if not operands:
        attributes.append(f"static_flag_id = {flag} : i64")
    if sets:
        attributes.append(_segments(len(operands), 0))
    _generic(emitter, f"hivm.hir.sync_block_{'set' if sets else 'wait'}", operands, attributes=attributes)


@lowers("ascend.join_cores")
def join_cores(emitter: Emitter, op: ir.Operation) -> None:
    for core in ("cube", "vector"):
        _drain(emitter, core)
    for sets in (True, False):
        for core in ("cube", "vector"):
            _signal(emitter, sets, _JOIN_FLAG, route_from(core))


@lowers("tle.sync_block_all")
def barrier(emitter: Emitter, op: ir.Operation) -> None:
    mode = op.attrs["mode"]
    body = [op, *op.ancestors()][-1].parent
    if mode == "all_sub_vector" and body and not any(each.name.startswith("tt.dot") for each in body.walk()):
        return _drain(emitter, "vector")  # A block is then one vector core, which has no other to wait for.
    attributes = [
        f"sync_block_mode = #hivm.sync_block_mode<{mode.upper()}>",
        f"flag_id = {op.attrs['event_id']} : i64",
        *(f"{pipe} = #hivm.pipe<PIPE_ALL>" for pipe in _BARRIER_PIPES[mode]),
    ]
    _generic(emitter, "hivm.hir.sync_block", [], attributes=attributes)


@lowers("ascend.drain")
def drain(emitter: Emitter, op: ir.Operation) -> None:
    _drain(emitter, op.attrs["core"])


def _drain(emitter: Emitter, core: str) -> None:
    mode = f"sync_block_mode = #hivm.sync_block_mode<BARRIER_{core.upper()}>"
    _generic(emitter, "hivm.hir.sync_block", [], attributes=[mode])


@lowers("tle.sub_vec_id", *_BLOCK_QUERIES)
def sub_vec_id(emitter: Emitter, op: ir.Operation) -> Ref:
    (index,) = _generic(emitter, f"hivm.hir.get_{_BLOCK_QUERIES.get(op.name, 'sub_block_idx')}", [], [ir.I64])
    return emitter.value(f"arith.trunci {index} : i64 to i32", ir.I32)


@lowers("ascend.workspace")
def workspace(emitter: Emitter, op: ir.Operation) -> Ref:
    """Our part lies before the address that the kernel is given, for the vendor compiler plans what lies after it."""
    address = _workspace_address(emitter)
    if not op.attrs["stride"]:
        return address
    (block,) = _generic(emitter, "hivm.hir.get_block_idx", [], [ir.I64])
    stride, depth = (emitter.constant(op.attrs[name], ir.I64) for name in ("stride", "depth"))
    offset = emitter.value(f"arith.muli {block}, {stride} : i64", ir.I64)
    end = emitter.value(f"arith.subi {address}, {offset} : i64", ir.I64)
    return emitter.value(f"arith.subi {end}, {depth} : i64", ir.I64)


def _workspace_address(emitter: Emitter) -> Ref:
    whole = emitter.leading[1]
    start = emitter.value(f"memref.extract_aligned_pointer_as_index {whole} : {whole.type} -> index", "index")
    return emitter.value(f"arith.index_cast {start} : index to i64", ir.I64)


@lowers("ascend.lock")
def lock(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    variable = _generic(emitter, "hivm.hir.create_sync_block_lock", [], ["memref<1xi64>"])
    _use_lock(emitter, op, "hivm.hir.sync_block_lock", variable)
    return variable


@lowers("ascend.unlock")
def unlock(emitter: Emitter, op: ir.Operation) -> None:
    _use_lock(emitter, op, "hivm.hir.sync_block_unlock", emitter.refs(op.operands))


def _use_lock(emitter: Emitter, op: ir.Operation, name: str, variable: list[Ref]) -> None:
    """A block's turn admits one core. So either one vector core stays away, or each has a turn of its own."""
    if FIRST_CORE_ONLY not in op.attrs:
        _generic(emitter, name, variable, attributes=["hivm.sync_block_lock_with_subblock"])
        return
    is_first = emitter.value(f"arith.cmpi eq, {sub_vec_id(emitter, op)}, {emitter.constant(0, ir.I32)} : i32", ir.I1)
    with emitter.region(f"scf.if {is_first}"):
        _generic(emitter, name, variable)
    emitter.line("} {limit_sub_block_id0}")


@lowers("memory.update_box")
def update_box(emitter: Emitter, op: ir.Operation) -> None:
    box = memory.Box.of(emitter, op)
    kind = f"atomic_kind = #hivm.atomic_kind<{_ATOMIC_KINDS[op.attrs['kind']]}>"
    target = box.global_part(emitter, *emitter.profile.update_attributes())
    _generic(emitter, "hivm.hir.store", [box.local_part(emitter), target], attributes=[kind])


@lowers("ascend.load_uncached")
def load_uncached(emitter: Emitter, op: ir.Operation) -> Ref:
    view = memory.element_view(emitter, op)
    text = f"memref.load {view}[{emitter.index(0)}] {{disableDCache = 0 : i32}} : {view.type}"
    return emitter.value(text, op.result.type)


@lowers("tt.int_to_ptr")
def from_address(emitter: Emitter, op: ir.Operation) -> Ref:
    address, whole, type = emitter[op.operands[0]], emitter.leading[1], type_text(op.result.type)
    if "through_argument" not in op.attrs:
        return _global_memory(emitter, address, op.result.type)
    distance = emitter.value(f"arith.subi {address}, {_workspace_address(emitter)} : i64", ir.I64)
    shift = emitter.value(f"arith.index_cast {distance} : i64 to index", "index")
    return emitter.value(f"memref.view {whole}[{shift}][{emitter.index(1)}] : {whole.type} to {type}", type)


def _global_memory(emitter: Emitter, address: Ref, type: ir.Type) -> Ref:
    base = _generic(emitter, "hivm.hir.pointer_cast", [address, emitter.index(1)], [type_text(type)], [_segments(1, 1)])
    _generic(emitter, "annotation.mark", base, attributes=["address_space = #hivm.address_space<gm>"])
    return base[0]


@lowers("ascend.in_ub")
def in_ub(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    tensor = emitter[op.operands[0]]
    operands = [tensor, tensor, emitter.empty(op.result.type)]
    return _generic(emitter, "hivm.hir.vor", operands, [op.result.type], [_segments(2, 1, 0)])


@lowers("ascend.relu")
def relu(emitter: Emitter, op: ir.Operation) -> Ref:
    type, element = op.result.type, op.result.element
    result, scalar = emitter.fresh(type), emitter.fresh(element)
    operands = f"ins({typed(emitter.refs(op.operands))}) outs({typed([emitter.empty(type)])})"
    with emitter.region(f"linalg.map {operands} ({scalar}: {element})", [result]):
        emitter.line(f"linalg.yield {typed([_call(emitter, '__hmf_relu', [scalar], element)])}")
    emitter.line("}")
    return result


@lowers("ascend.freeze_whole", "ascend.read_operand")
def freeze_whole(emitter: Emitter, op: ir.Operation) -> Ref:
    """The vendor compiler does not look through a select, and drops this one once both sides are the same buffer."""
    scratch, type = emitter[op.operands[0]], op.result.type
    sides = [
        emitter.value(f"tle.to_tensor {scratch} : {scratch.type}", type),
        emitter.value(f"bufferization.to_tensor {scratch} restrict writable : {scratch.type}", type),
    ]
    unknown = emitter.shared(f"arith.cmpi eq, {join(emitter.grid_sizes[:2])} : i32", ir.I1)
    return emitter.value(f"arith.select {unknown}, {join(sides)} : {type}", type)


@lowers("memory.read_box")
def read_box(emitter: Emitter, op: ir.Operation) -> None:
    if VENDOR_LOAD not in op.attrs:
        memory.move_box(emitter, op)
    elif 0 not in (box := memory.Box.of(emitter, op)).sizes:
        operands = [box.global_part(emitter), box.local_part(emitter)]
        _generic(emitter, "hivm.hir.load", operands, attributes=[_segments(1, 1, 0, 0, 0, 0)])


@lowers("ascend.clear")
def clear(emitter: Emitter, op: ir.Operation) -> None:
    """The vendor compiler must not see that the load has no rows."""
    address, buffer = op.operands
    assert isinstance(buffer.element, ir.ScalarType)
    none = emitter.value(f"arith.minsi {emitter.grid_sizes[0]}, {emitter.constant(0, ir.I32)} : i32", ir.I32)
    sizes: list[Mixed] = [emitter.value(f"arith.index_cast {none} : i32 to index", "index"), buffer.shape[-1]]
    base = _global_memory(emitter, emitter[address], ir.PointerType(buffer.element))
    source = memory.global_view(emitter, base, emitter.index(0), sizes, [buffer.shape[-1], 1])
    operands = [source, memory.buffer_window(emitter, buffer, [0, 0], sizes), emitter.constant(0, buffer.element)]
    attributes = ["init_out_buffer = true", "pad_mode = #hivm.padmode<PadValue>", _segments(1, 1, 1, 0, 0, 0)]
    _generic(emitter, "hivm.hir.load", operands, attributes=attributes)


@lowers("ascend.round")
def round_(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    operands = [emitter[op.operands[0]], emitter.empty(op.result.type)]
    attributes = [f"round_mode = #hivm.round_mode<{op.attrs['mode']}>", _segments(1, 1, 0)]
    return _generic(emitter, "hivm.hir.vcast", operands, [op.result.type], attributes)


@lowers("ascend.call")
def call(emitter: Emitter, op: ir.Operation) -> Ref:
    return _call(emitter, op.attrs["callee"], emitter.refs(op.operands), op.result.type)


def _call(emitter: Emitter, prefix: str, operands: Sequence[Ref], type: ir.Type) -> Ref:
    """The vendor compiler knows some functions by a prefix, and erases each declaration along with its call."""
    callee = f"@{prefix}_{emitter.fresh(type).name.lstrip('%')}"
    emitter.declare(f"func.func private {callee}({join(operand.type for operand in operands)}) -> {type}")
    return _generic(emitter, _HIDDEN_CALL, operands, [type], [f"callee = {callee}"])[0]


def reveal_calls(text: str) -> str:
    return text.replace(_HIDDEN_CALL, "func.call")


@lowers("tt.print")
def print_(emitter: Emitter, op: ir.Operation) -> None:
    attributes = [f"prefix = {quoted(op.attrs['prefix'])}", f"hex = {'true' if op.attrs['hex'] else 'false'}"]
    for value in emitter.refs(op.operands) or emitter.program_ids[:1]:
        _generic(emitter, "hfusion.print", [value], attributes=attributes)


@lowers("tt.assert")
def assert_(emitter: Emitter, op: ir.Operation) -> None:
    _generic(emitter, "hfusion.assert", emitter.refs(op.operands), attributes=[f"msg = {quoted(op.attrs['message'])}"])


@lowers("tle.custom")
def custom(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    attributes = [
        f"name = {quoted(op.attrs['name'])}",
        f"symbol = {quoted(op.attrs['symbol'])}",
        f"hivm.tcore_type = {_core(op.attrs['core'])}",
        f"hivm.pipe = #hivm.pipe<{op.attrs['pipe']}>",
        f"hivm.vf_mode = #hivm.vf_mode<{op.attrs['mode']}>",
        _segments(len(op.operands) - len(op.results), len(op.results), 0),
    ]
    return _generic(emitter, "hivm.hir.custom", emitter.refs(op.operands), [out.type for out in op.results], attributes)


def _in_ub_from_registers(emitter: Emitter, op: ir.Operation) -> Ref:
    """The compiler for 950 reshapes tensors before it knows the ops of ``hivm``."""
    tensor, type = emitter[op.operands[0]], op.result.type
    operands = f"ins({typed([tensor, tensor])}) outs({typed([emitter.empty(type)])})"
    return emitter.value(f"linalg.elemwise_binary {{fun = #linalg.binary_fn<max_signed>}} {operands} -> {type}", type)


A5_LOWERINGS: dict[str, Lowering] = {**LOWERINGS, "ascend.in_ub": _in_ub_from_registers}
