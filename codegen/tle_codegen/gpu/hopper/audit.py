"""Checks Triton's output against all that the emitter assumed, so that a Triton which differs gives an error.

Each check fails when it does not find what it looks for. `probe` checks what the output of a real kernel cannot show.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from tle_codegen import ir
from tle_codegen.compat.gpu_worker import Output
from tle_codegen.gpu.hopper.emitter import ARENA_ALIGNMENT, ARENA_MARK, FREED_MARK
from tle_codegen.gpu.hopper.layouts import WARP, WARPGROUP
from tle_codegen.gpu.hopper.ptx_builder import CAST, CAST_TYPE

_CAST = re.compile(rf" : (?P<source>.+) to (?P<result>.+) \{{{CAST_TYPE} = (?P<given>.+)\}}")
_SHARED = r"(?:getelementptr[a-z ]*\(i8, ptr addrspace\(3\) @global_smem, i\d+ (-?\d+)\)|@global_smem)"
_ARENA_START = re.compile(rf'"{ARENA_MARK}".*\(i32 ptrtoint \(ptr addrspace\(3\) {_SHARED} to i32\)\)')
#: The emitter's addresses are integers, so whatever is used as a pointer is Triton's own.
_SHARED_POINTER = re.compile(rf"(ptrtoint \()?ptr addrspace\(3\) (?:nonnull )?{_SHARED}")
_FREEING = re.compile(rf"ttg\.local_dealloc .*\n\s*tt\.return|{FREED_MARK}(?:.*\n)+.*ttg\.local_dealloc ")
_LABEL = re.compile(r"^([\w.$-]+):", re.M)
_NAME = re.compile(r"%[\w.$-]+")
_ADDRESS = re.compile(rf"^ *({_NAME.pattern}) = (getelementptr .*)$", re.M)
#: On Blackwell a kernel starts by passing an address through shared memory, before it has any buffers.
_TENSOR_MEMORY_SETUP = re.compile(
    rf".*tcgen05\.alloc.*\n.*barrier.*\n.* = load i32.*\n.*barrier.*(?=(?s:.*){ARENA_MARK})"
)
_PIPELINED_LOOP = re.compile(r"^( +)[^\n]* = scf\.for [^\n]*!ttg\.async\.token[^\n]*\n(.*?)^\1\}", re.M | re.S)


def broken_assumptions(function: ir.Function, output: Output, threads: int, arena_bytes: int) -> Iterator[str]:
    """What Triton has done to a lowered function that makes its PTX wrong."""
    ttgir, llir = output.files["ttgir"].decode(), output.files["llir"].decode()
    metadata = json.loads(output.files["json"])
    yield from _changed_casts(ttgir)
    warp_size = metadata["target"]["warp_size"]
    yield from _changed_threads(function, ttgir, metadata["num_warps"], threads // warp_size, warp_size)
    yield from _misplaced_arena(ttgir, llir, metadata["shared"], arena_bytes)
    if any(re.search(r"mbarrier|cp\.async|wgmma", body) for _, body in _PIPELINED_LOOP.findall(ttgir)):
        yield "it has pipelined a loop whose order TLE had fixed"


def _changed_casts(ttgir: str) -> Iterator[str]:
    """A cast between a tensor and a thread's registers is right only for the layout that it was made for."""
    casts = [_CAST.search(line) for line in ttgir.splitlines() if CAST in line]
    if not casts or not all(cast and cast["given"] in (cast["source"], cast["result"]) for cast in casts):
        yield "it has changed the layout of a tensor that TLE reads or writes by registers"


def _changed_threads(function: ir.Function, ttgir: str, total_warps: int, warps: int, warp_size: int) -> Iterator[str]:
    """A thread finds its number in its role as ``%tid.x`` modulo the role's size. Larger roles come first."""
    workers = [op.attrs["partitionNumWarps"] for op in function.walk() if op.name == "ttg.warp_specialize"]
    asked = [warps, *(size for sizes in workers for size in sizes)]
    sizes = list(map(int, re.findall(r'(?:"ttg\.num-warps" = |num_warps\()(\d+)', ttgir)))
    is_plain = f'"ttg.threads-per-warp" = {warp_size} ' in ttgir and '"ttg.num-ctas" = 1 ' in ttgir
    fits = total_warps < warps + max(map(sum, workers), default=0) + WARPGROUP // WARP
    if not (is_plain and fits and (sizes == asked or set(sizes) == set(asked) == {warps})):
        yield f"it has not given each role the warps of {warp_size} threads that TLE asked for"


def _misplaced_arena(ttgir: str, llir: str, shared_bytes: int, arena_bytes: int) -> Iterator[str]:
    """Swizzling works on absolute addresses, and Triton cannot see which bytes of the arena are in use."""
    mark = _ARENA_START.search(llir)
    start = int(mark[1] or 0) if mark else 0
    if not mark or start % ARENA_ALIGNMENT or len(re.findall(r"^@.*addrspace\(3\)", llir, re.M)) != 1:
        yield f"it has not put the buffers at a multiple of {ARENA_ALIGNMENT} bytes"
    pointers = _SHARED_POINTER.findall(_before_freeing(llir))
    scratch = (int(offset or 0) for is_ours, offset in pointers if not is_ours)
    is_kept = _FREEING.search(ttgir) and start + arena_bytes <= shared_bytes
    if not is_kept or any(start <= offset < start + arena_bytes for offset in scratch):
        yield "it has not kept the buffers' shared memory for them alone"


def _before_freeing(llir: str) -> str:
    """The LLVM IR without the code that can run only after the arena is freed."""
    before, kernel, after = re.split(r"(?ms)(^define [^\n]*(?:ptx|amdgpu)_kernel.*?^\})", llir)
    entry, *parts = _LABEL.split(_TENSOR_MEMORY_SETUP.sub("", kernel))
    blocks = {"": entry, **dict(zip(parts[::2], parts[1::2]))}
    blocks = {label: code.partition(FREED_MARK)[0] for label, code in blocks.items()}
    successors = {label: re.findall(r"label %([\w.$-]+)", code) for label, code in blocks.items()}
    code = "".join(blocks[label] for label in ir.flow.reachable([""], successors))
    return before + after + _without_unused_addresses(code)


def _without_unused_addresses(code: str) -> str:
    """LLVM may compute an address long before the access that needs it."""
    addresses, rest = dict(_ADDRESS.findall(code)), _ADDRESS.sub("", code)
    operands = {name: _NAME.findall(computation) for name, computation in addresses.items()}
    used = ir.flow.reachable(_NAME.findall(rest), operands)
    return "\n".join([rest, *(computation for name, computation in addresses.items() if name in used)])
