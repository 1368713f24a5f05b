"""Stock Triton's TTIR gives the graph that our own front end gives."""

import pytest
import torch
import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

import tle
from helpers import line_of
from tle.analysis import Refusal, check_bounds, parse_ttir

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


def stock_ttir(kernel, optimised=True):
    """The first stage of ``triton.compile``, for a kernel that takes ``x``, ``out`` and ``n``."""
    target = GPUTarget("cuda", 90, 32)
    backend, context = make_backend(target), ir.context()
    options = backend.parse_options({"sanitize_overflow": False})
    ir.load_dialects(context)
    backend.load_dialects(context)
    source = ASTSource(kernel, {"x": "*fp32", "out": "*fp32", "n": "i32"})
    module = source.make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    return str(backend.make_ttir(module, {}, options, 90) if optimised else module)


@triton.jit(noinline=True)
def mark(out, index):
    tl.store(out + index, 1.0, cache_modifier=".cs")
    return index + 1


@triton.jit
def control_flow(x, out, n):
    if tl.program_id(1) >= n:
        return
    offsets = tl.program_id(0) * 16 + tl.arange(0, 16)
    total = tl.load(x + offsets, offsets < n, other=float("-inf"), eviction_policy="evict_last")
    for row in tl.range(0, n, 2, num_stages=2):
        for column in range(row):
            total += tl.load(x + column, volatile=True)
        if row > 3:
            tl.store(out + offsets, total)
    index = 0
    while index < n:
        index += 3
    tl.device_print("index: { %x", index)
    tl.atomic_add(out + mark(out, index), tl.sum(tl.cumsum(total, 0)))


@triton.jit
def tiles(x, out, n):
    tile = tl.arange(0, 16)[:, None] * n + tl.arange(0, 16)[None, :]
    values = tl.load(x + tl.trans(tile), tile.to(tl.uint32) < 99, other=0.0).to(tl.float16)
    even, odd = tl.split(tl.reshape(tile, (128, 2)))
    tl.store(out + tl.where(even % 4 == 0, odd, tl.num_programs(0)), tl.sum(tl.dot(values, values)))


@triton.jit
def descriptors(x, out, n):
    source = tl.make_tensor_descriptor(x, [n, 8], [8, 1], [16, 16])
    tl.make_tensor_descriptor(out, [n, 4], [4, 1], [16, 16]).store([0, 0], source.load([tl.program_id(0), 0]))


@pytest.mark.parametrize("optimised", [True, False])
@pytest.mark.parametrize("kernel", [control_flow, tiles, descriptors], ids=lambda kernel: kernel.__name__)
def test_both_front_ends_lead_to_the_same_verdicts(kernel, optimised):
    ours = tle.compile(kernel, torch.float32, torch.float32, 12, target="check").accesses
    theirs = parse_ttir(stock_ttir(kernel, optimised))
    assert theirs.arguments == ours.arguments
    statuses = set()
    for size in (11, 13, 40, 400):
        reports = (check_bounds(graph, (2, 3), size, size, 12).verdicts for graph in (ours, theirs))
        expected, found = (
            [(each.location.line, each.subject.kind, each.status) for each in report] for report in reports
        )
        assert found == expected
        statuses |= {status.value for _, _, status in found}
    assert statuses == {"proved", "faulty"}


def test_an_access_in_a_helper_keeps_its_own_line():
    lines = [access.location.line for access in parse_ttir(stock_ttir(control_flow)).accesses]
    assert line_of(mark, "tl.store") in lines


def module(*lines):
    return "\n".join(["module {", "tt.func public @k(%p: !tt.ptr<f32>, %n: i32) {", *lines, "tt.return", "}", "}"])


@pytest.mark.parametrize(
    "attributes",
    [
        "cacheModifier = ca evictionPolicy = evict_last",  # Triton 3.6
        "{cachePolicy = #tt.cache_policy<cache_modifier = ca, eviction_policy = evict_last>}",  # Triton 3.9
    ],
)
def test_the_text_of_any_version_is_read_whichever_is_installed(attributes):
    text = module("%q = tt.addptr %p, %n : !tt.ptr<f32>, i32", f"%v = tt.load %q {attributes} : !tt.ptr<f32>")
    assert [str(access) for access in parse_ttir(text).accesses] == ["load p[n]"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("", "unparsable"),
        ("def kernel(): pass", "unparsable"),
        (module("%v = tt.load %missing : !tt.ptr<f32>"), "unparsable"),
        (module("%v = tt.load %n : i32"), "unparsable"),
        (module("%v = arith.addi %n, %p : i32"), "unparsable"),
        (module("tt.store %p, %n : !tt.ptr<f32>")[:-8], "unparsable"),
        (module("ttng.prefetch %p : !tt.ptr<f32>"), "out-of-vocabulary"),
        (module("cf.br ^again", "^again:", "cf.br ^again", "^never:"), "control-flow"),
        (module("tt.call @k(%p, %n) : (!tt.ptr<f32>, i32) -> ()"), "control-flow"),
    ],
)
def test_anything_else_is_a_typed_refusal(text, kind):
    with pytest.raises(Refusal) as raised:
        parse_ttir(text)
    assert raised.value.kind == kind
