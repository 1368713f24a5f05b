"""Every op is declared once, the verifier holds the IR to that, and no target can forget an op."""

import pytest

from ir_text import parse
from tle_codegen import ir, linalg, passes
from tle_codegen.ascend.lowering import vendor_ops
from tle_codegen.check.meanings import MEANINGS
from tle_codegen.cpu.target import PASSES
from tle_codegen.errors import CompileError, InternalError
from tle_codegen.gpu import padding, ttir
from tle_codegen.gpu.hopper import emitter
from tle_codegen.ir import ops
from tle_codegen.linalg.expansions import EXPANSIONS


def declared(*dialects):
    return {name for name in ir.DECLARATIONS if name.partition(".")[0] in dialects}


def kernel(*lines):
    return "\n".join(
        [
            "tt.func @f(%p: tensor<4x!tt.ptr<f32>>, %m: tensor<4xi1>, %v: tensor<4xf32>, %n: i32, %c: i1) {",
            "%b = tle.alloc : !tle.buffer<4xf32, UB>",
            *lines,
            "tt.return",
            "}",
        ]
    )


#: Only a target with `calls_vendor_routines` is given the first, and only a GPU can run the second.
CUSTOM, ASSEMBLY = "tle.custom", "tt.elementwise_inline_asm"
#: Only a target that `has_sort` is given this, and it has a pass for it.
SORT = "tle.sort"
EXPANDED = ops.SHARED_OPS - {*passes.EXPAND_DESCRIPTORS.removes, SORT}
SEQUENTIAL = EXPANDED - {*passes.FORM_THREADS.removes, *passes.INTERLEAVE_THREADS.removes, CUSTOM}
IN_LINALG = {*linalg.LOWERINGS, *EXPANSIONS, *ops.TERMINATORS, *(name for step in PASSES for name in step.removes)}
#: `buffers_to_values` leaves none of these.
BUFFER_OPS = {"tle.alloc", "tle.subview", "tle.copy", "tle.to_tensor", "tle.write", *ops.BUFFER_ARITHMETIC}
FOR_TRITON = SEQUENTIAL - BUFFER_OPS - ops.BUFFER_ACCESSES - {"tle.grid_barrier"} | declared(
    "ttg", "llvm", "rocdl", "builtin", "bridge"
)
COVERAGE = {
    "checker": (
        (EXPANDED | ops.ASYNCHRONOUS_OPS) - {*passes.FORM_THREADS.removes, CUSTOM, ASSEMBLY},
        {*MEANINGS, *ops.TERMINATORS},
    ),
    "cpu": (SEQUENTIAL | declared("memory", "libm", "math") - {"memory.update_box"}, IN_LINALG),
    "ascend": (ops.SHARED_OPS - {SORT} | declared("memory", "ascend"), {*IN_LINALG, *vendor_ops.LOWERINGS}),
    "gpu padding": (FOR_TRITON, {*padding._RULES}),
    "gpu text": (FOR_TRITON - ops.SLICES, {*ttir._PRINTERS}),
    "hopper": (declared("hopper") | ops.ASYNCHRONOUS_OPS | ops.BUFFER_ACCESSES, {*emitter._RULES, "tle.bulk_load"}),
}


@pytest.mark.parametrize("target", COVERAGE)
def test_every_op_has_a_meaning_and_a_lowering(target):
    needed, known = COVERAGE[target]
    assert needed - known == set()
    assert known - ir.DECLARATIONS.keys() == set()


def test_an_op_that_is_given_memory_says_what_it_does_with_it():
    for name, declaration in ir.DECLARATIONS.items():
        given = {operand.rstrip("?*") for operand in declaration.operands}
        given &= {"pointers", "descriptor", "buffer", "src", "dst"}
        if name in ops.SHARED_OPS | ops.ASYNCHRONOUS_OPS and not declaration.pure:
            assert given <= {*declaration.reads.split(), *declaration.writes.split()}, name


@pytest.mark.parametrize(
    "lower", [padding.pad, lambda function: ttir.print_ttir(function, {}), lambda f: linalg.emit(f, linalg.Profile())]
)
def test_a_lowering_refuses_an_op_that_it_does_not_know(lower):
    function = parse("tt.func @f(%n: i32) {\n tle.event_set %n {channel = 'a'}  // k.py:7\n tt.return\n}")
    with pytest.raises(CompileError, match=r"tle\.event_set") as raised:
        lower(function)
    assert raised.value.line == 7


@pytest.mark.parametrize(
    "line, complaint",
    [
        ("tle.cpoy %p, %b", "is not declared"),
        ("tle.pipe_commit", r"takes the operands \(pipe, step\)"),
        ("tle.pipe_commit %n, %n", "needs a pipe"),
        ("tt.store %p, %v, %m, %m", "takes the operands"),
        ("tt.store %p, %v {evcit = 'evict_first'}", "undeclared attribute 'evcit'"),
        ("tle.copy %p, %b", "lacks the attribute 'bounded'"),
        ("tle.copy %p, %b {bounded = True}", "takes the operands"),
        ("tt.load %p", "number of results"),
        ("%x = arith.addf %v, %m : tensor<4xf32>", "mixes types"),
        ("scf.yield", "must end its block"),
        ("tle.event_set %n {channel = 'a'}", "as early as the level KERNEL"),
        ("tle.write %v, %b, %m", "as early as the level KERNEL"),
    ],
)
def test_the_verifier_refuses(line, complaint):
    with pytest.raises(InternalError, match=complaint) as raised:
        ir.verify(ir.parse_function(kernel(f"{line}  // k.py:7")), ir.Level.KERNEL)
    assert raised.value.line == 7


def test_a_resolved_function_chooses_no_buffer():
    function = parse(kernel("%x = scf.if %c : !tle.buffer<4xf32, UB>", *["{\n scf.yield %b \n}"] * 2))
    ir.verify(function, ir.Level.THREADS)
    with pytest.raises(InternalError, match="chooses a buffer"):
        ir.verify(function, ir.Level.RESOLVED)


@pytest.mark.parametrize(
    "line, effects",
    [
        ("tle.copy %p, %b, %n, %m {bounded = True}", ([], ["b"], "p", None)),
        ("tle.copy %b, %p {bounded = False}", (["b"], [], None, "p")),
        ("tle.add %b, %b, %b {unsigned = False}", (["b", "b"], ["b"], None, None)),
        ("%x = tt.atomic_cas %p, %v, %v {sem = 'relaxed', scope = 'gpu'} : tensor<4xf32>", ([], [], "p", "p")),
        ("%x = tle.async_dot %v, %b {transposed = (False, False)} : tensor<4xf32>", (["b"], [], None, None)),
        ("memory.write_box %p, %n, %b, %n, %n, %n", (["b"], [], None, "p")),
    ],
)
def test_effects_follow_from_the_declaration(line, effects):
    op = parse(kernel(line)).body.ops[1]
    buffers = [[buffer.name for buffer in touched(op)] for touched in (ops.buffers_read, ops.buffers_written)]
    pointers = [touched(op) and touched(op).name for touched in (ops.pointers_read, ops.pointers_written)]
    assert (*buffers, *pointers) == effects and ops.has_effects(op) and not ops.is_pure(op)


@pytest.mark.parametrize("query", [ops.is_pure, ops.has_effects, ops.buffers_written, ops.pointers_read])
def test_an_undeclared_op_is_never_taken_to_be_harmless(query):
    with pytest.raises(InternalError, match="not declared"):
        query(ir.Operation("tle.cpoy"))


def test_operands_have_names():
    function = parse(kernel("tle.copy %p, %b, %n, %m {bounded = True}", "tle.copy %p, %b, %m, %v {bounded = False}"))
    (_, mask, other, extent, _), (bounded, filled) = function.args, (op.named for op in function.body.ops[1:3])
    assert (bounded.extents, bounded.mask, bounded.other) == ([extent], mask, None)
    assert (filled.extents, filled.mask, filled.other) == ([], mask, other)
