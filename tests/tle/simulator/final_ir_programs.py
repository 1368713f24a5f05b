"""Runs hand-written final IR, which can hold the faults that the compiler takes care to avoid."""

import subprocess

import torch

from tle_codegen.ascend.abi import KernelAbi
from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.toolchain import Toolchain

CHIP = find_chip("Ascend910B4")

_MODULE = """
!bytes = memref<?xi8, #hivm.address_space<gm>>
!global = memref<?xf32, #hivm.address_space<gm>>
!gm = memref<8xf32, strided<[1], offset: ?>, #hivm.address_space<gm>>
!ub = memref<8xf32, #hivm.address_space<ub>>
func.func private @load_gm_to_ubuf_1d_float(!gm, !ub, i32, f32, index)
func.func private @store_ubuf_to_gm_1d_float(!ub, !gm, i32)
func.func private @vtan_1d_float(!ub, !ub)
"""
_ENTRY = """
func.func @kernel_{core}(%flags: i64, %lock: !bytes, %workspace: !bytes, %x: !global, %y: !global,
    %grid_x: i32, %grid_y: i32, %grid_z: i32)
    attributes {{hacc.entry, hivm.func_core_type = #hivm.func_core_type<{core}>}} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %none = arith.constant 0 : i32
  %address = arith.constant 0 : i64
  %zero = arith.constant 0.0 : f32
  %block64 = hivm.hir.get_block_idx -> i64
  %block = arith.index_cast %block64 : i64 to index
  %sub64 = hivm.hir.get_sub_block_idx -> i64
  %sub = arith.index_cast %sub64 : i64 to index
  %source = memref.reinterpret_cast %x to offset: [%block], sizes: [8], strides: [1] : !global to !gm
  %target = memref.reinterpret_cast %y to offset: [%c0], sizes: [8], strides: [1] : !global to !gm
  {body}
  return
}}
"""

TILE = "%tile = hivm.hir.pointer_cast(%address) : !ub\n"
LOAD = "call @load_gm_to_ubuf_1d_float(%source, %tile, %none, %zero, %c0) : (!gm, !ub, i32, f32, index) -> ()\n"
STORE = "call @store_ubuf_to_gm_1d_float(%tile, %target, %none) : (!ub, !gm, i32) -> ()\n"


def kernel_of(text):
    final = FinalIR(text)
    return Kernel(final, KernelAbi.read(final, "kernel", CHIP, folded=False), CHIP)


def run_generic(text, grid, *arguments):
    kernel_of(text).run(grid, dict(zip("xyzw", arguments)))


def parse(*, vector=None, cube=None):
    """The generic text of a kernel whose entries have these bodies."""
    bodies = [("AIC", cube), ("AIV", vector)]
    entries = [_ENTRY.format(core=core, body=body) for core, body in bodies if body is not None]
    command = [Toolchain.find(CHIP).directory / "bishengir-opt", "--mlir-print-op-generic"]
    parsed = subprocess.run(command, input=_MODULE + "".join(entries), capture_output=True, text=True)
    assert parsed.returncode == 0, parsed.stderr
    return parsed.stdout


def run(*, vector=None, cube=None, blocks=1, x=None, y=None):
    """Runs the bodies of a kernel's entries on the tensors %x and %y, and returns the latter."""
    y = torch.zeros(8) if y is None else y
    run_generic(parse(vector=vector, cube=cube), (blocks, 1, 1), torch.arange(8.0) if x is None else x, y)
    return y
