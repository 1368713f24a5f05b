"""What the vendor compiler is given for the kernels of the suite that it once got wrong, and what the audit sees."""

import re

import pytest
import torch
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import line_of
from suite import test_cast_chains as chains
from suite import test_odd_tiles as odd
from tle_codegen.ascend import target
from tle_codegen.ascend.workarounds import bufferize_loop_carried
from tle_codegen.errors import InternalError

F16, F32, I32 = torch.float16, torch.float32, torch.int32


def linalg_of(kernel, *arguments):
    return tle.compile(kernel, *arguments, target="Ascend910B4").asm["linalg"]


@pytest.fixture
def no_fallback(monkeypatch, tmp_path):
    """The vendor compiler's first answer stands, and comes from no cache."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(target, "fallbacks", lambda *arguments: [])


def fresh(kernel):
    return tle.jit(kernel.fn)


@pytest.mark.falls_back(match="through buffers")
def test_tiles_pass_through_buffers_only_if_they_must():
    carries_tensors = re.compile(r"scf\.(if|for) .*-> \(.*tensor<")
    assert carries_tensors.search(linalg_of(odd.chosen_then_carried, I32, I32, 2))
    assert not carries_tensors.search(linalg_of(odd.slice_or_load, F32, F32, 3))


@pytest.mark.falls_back(match="scalar unit")
def test_elements_move_on_the_scalar_unit_with_a_warning(monkeypatch, tmp_path, uncut):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.warns(tle.KernelWarning, match="the scalar unit moves the elements"):
        linalg = linalg_of(fresh(odd.strided_cube_reduced), torch.bfloat16, I32)
    assert "triton_gather" not in linalg


def test_a_copy_stands_between_a_narrowing_and_a_widening():
    linalg = linalg_of(chains.narrowed_each_trip, F16, torch.int16, F32, 5)
    for cast in ("truncf", "trunci"):
        narrowed = re.search(rf"(%\w+) = arith\.{cast} .*tensor<", linalg)[1]
        assert f'"hivm.hir.vor"({narrowed}, ' in linalg


@tle.jit
def widened_from_inside(x, out):
    lanes = tl.arange(0, 32)
    sums = tl.cumsum(tl.load(x + lanes), 0)
    tl.store(out + tl.arange(0, 8), dsa.extract_slice(sums, [3], [8], [1]).to(tl.float32))


@tle.jit
def running_softmax(q, k, v, out, steps):
    tile = odd.grid(64, 64, 64)
    queries, total = tl.load(q + tile), tl.zeros([64, 64], tl.float32)
    peak, mass = tl.full([64], float("-inf"), tl.float32), tl.zeros([64], tl.float32)
    for step in range(steps):
        scores = tl.dot(queries, tl.trans(tl.load(k + step * 4096 + tile))) * 0.125
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        peak, mass = higher, mass * decay + tl.sum(weights, 1)
        total = total * decay[:, None] + tl.dot(weights.to(tl.float16), tl.load(v + step * 4096 + tile))
    tl.store(out + tile, total / mass[:, None])


def test_the_audit_lets_a_carried_tile_be_updated_slice_by_slice(no_fallback):
    compiled = tle.compile(running_softmax, F16, F16, F16, F32, 4, target="Ascend910B4", schedule=False)
    assert "multibuffer_unroll_factor" in compiled.asm["hivm"]


def test_a_fallback_is_an_error_at_the_kernels_line_with_its_cause():
    with pytest.raises(tle.CompileError, match=r"through buffers.*stores these elements apart.*TLE_STRICT") as raised:
        linalg_of(fresh(odd.chosen_column), F16, F16, 2)
    assert raised.value.line == line_of(odd.chosen_column, "tl.store")


def test_no_retry_hides_a_fault_of_ours(monkeypatch, tmp_path):
    def broken(*arguments):
        raise InternalError("broken")

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(bufferize_loop_carried._Carrier, "_select", broken)
    monkeypatch.setattr(bufferize_loop_carried._Carrier, "_if", broken)
    with pytest.raises(InternalError, match="broken"):
        linalg_of(fresh(odd.chosen_column), F16, F16, 2)


def test_a_dump_shows_the_vendor_compilers_stages_on_failure_too(no_fallback, monkeypatch, tmp_path):
    monkeypatch.setenv("TLE_DUMP", str(tmp_path / "dump"))
    with pytest.raises(tle.CompileError, match="stores these elements apart"):
        linalg_of(fresh(odd.chosen_column), F16, F16, 2)
    (times,), (final,), (linalg,) = (
        list(tmp_path.glob(f"dump/**/{name}")) for name in ("times.txt", "*-vendor_compile.txt", "*-lower_buffers.txt")
    )
    assert re.search(r"audit .* failed$", times.read_text())
    assert "memref.copy" in linalg.read_text() and "load_gm_to_ubuf" in final.read_text()
