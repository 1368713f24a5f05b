"""The library's routines at the edges that kernels seldom reach. The kernel suite covers their ordinary use."""

import numpy as np
import pytest
import torch

from simulator.final_ir_programs import CHIP
from tle_codegen.ascend.simulator.elements import ELEMENTS
from tle_codegen.ascend.simulator.faults import Fault
from tle_codegen.ascend.simulator.host import GlobalMemory
from tle_codegen.ascend.simulator.library import find_routine
from tle_codegen.ascend.simulator.machine import CUBE, VECTOR, Block, Launch
from tle_codegen.ascend.simulator.memory import Buffer, Memref, poisoned
from tle_codegen.ascend.simulator.rounding import Rounding
from tle_codegen.mlir_text import Op

NO_EVENTS = [-1] * 7 + [0]


class Bench:
    """A core on which routines are called one at a time."""

    def __init__(self, kind):
        (self.core,) = Block(
            Launch(1, [kind], CHIP.memories, GlobalMemory(Buffer.in_global_memory("the workspace", poisoned(0)))), 0
        ).cores

    def call(self, name, *operands):
        pipe, routine = find_routine(name)
        self.core.issue(Op("func.call", 0), pipe)
        with np.errstate(all="ignore"):
            routine(self.core, *operands)
        self.core.drain()


def empty(element, *sizes):
    return Memref.dense(
        Buffer.in_global_memory("a buffer", poisoned(8 * int(np.prod(sizes)) + 32)), ELEMENTS[element], sizes
    )


def holding(element, values):
    view = empty(element, *np.shape(values))
    view.write(view.span(), values)
    return view


def values_of(view):
    return view.read(view.span())


@pytest.fixture
def vector():
    return Bench(VECTOR)


@pytest.fixture
def cube():
    return Bench(CUBE)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (Rounding.RINT, [-2, -1, 0, 2, 3]),
        (Rounding.ROUND, [-3, -1, 1, 2, 3]),
        (Rounding.FLOOR, [-3, -2, 0, 1, 2]),
        (Rounding.CEIL, [-2, -1, 1, 2, 3]),
        (Rounding.TRUNC, [-2, -1, 0, 1, 2]),
    ],
)
@pytest.mark.parametrize(("name", "element"), [("int32_t", "i32"), ("float", "f32")])
def test_rounding_to_whole_numbers(vector, mode, expected, name, element):
    result = empty(element, 5)
    vector.call(f"vcast_float_to_{name}_1d_with_mode", holding("f32", [-2.5, -1.2, 0.5, 1.5, 2.7]), result, mode)
    assert values_of(result).tolist() == expected


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (Rounding.RINT, [2048, -2052, np.inf]),
        (Rounding.ROUND, [2050, -2052, np.inf]),
        (Rounding.FLOOR, [2048, -2052, 65504]),
        (Rounding.CEIL, [2050, -2050, np.inf]),
        (Rounding.TRUNC, [2048, -2050, 65504]),
        (Rounding.ODD, [2050, -2050, 65504]),
    ],
)
def test_rounding_to_half(vector, mode, expected):
    result = empty("f16", 3)
    vector.call("vcast_float_to_half_1d_with_mode", holding("f32", [2049, -2051, 1e6]), result, mode)
    assert values_of(result).tolist() == expected


def test_bfloat16_rounds_as_torch_does(vector):
    bits = np.random.default_rng(0).integers(0, 2**32, 4096, np.uint32)
    bits[::2] &= 0xFFFF8000
    floats, result = np.append(bits, np.uint32(0x7FFFFFFF)).view(np.float32), empty("bf16", 4097)
    vector.call("vcast_float_to_bfloat16_t_1d_with_mode", holding("f32", floats), result, 0)
    np.testing.assert_array_equal(values_of(result), torch.from_numpy(floats).bfloat16().float())


def test_narrowing_saturates_unless_it_is_told_to_wrap(vector):
    source, result = holding("i64", [2**31, -(2**31) - 1, 5]), empty("i32", 3)
    vector.call("vcast_int64_t_to_int32_t_1d_with_mode", source, result, 0)
    assert values_of(result).tolist() == [2**31 - 1, -(2**31), 5]
    vector.call("vcast_int64_t_to_int32_t_1d_with_overflow", source, result, empty("i64", 0), 6)
    assert values_of(result).tolist() == [-(2**31), 2**31 - 1, 5]
    vector.call("vcast_float_to_int64_t_1d_with_mode", holding("f32", [1e30, -np.inf, np.nan]), source, 4)
    assert values_of(source).tolist() == [2**63 - 1, -(2**63), 0]


def test_a_name_gives_integers_their_sign(vector):
    result = empty("f16", 1)
    vector.call("vcast_uint8_t_to_half_1d_with_mode", holding("i8", [-1]), result, 0)
    assert values_of(result).tolist() == [255]


def test_masks_are_packed_lowest_bit_first(vector):
    numbers, mask, chosen = holding("f32", [1, 0, 0, 1, 1, 0, 0, 0, 0, 1]), holding("i1", [0] * 16), empty("f32", 10)
    ten = mask.laid_out([10], [1])
    vector.call("vcmps_gt_1d_float", numbers, np.float32(0), ten)
    assert mask.buffer.memory[:2].tolist() == [0b00011001, 0b10]
    vector.call("vnot_1d_bool", ten, ten, empty("i1", 0))
    vector.call("vsel_sv_1d_float", ten, np.float32(7), numbers, chosen, empty("f32", 8))
    assert values_of(chosen).tolist() == [1, 7, 7, 1, 1, 7, 7, 7, 7, 1]


def test_scratch_memory_is_spoiled(vector):
    scratch, result = holding("f32", [1] * 8), empty("f32", 1)
    vector.call("reduce_sum_r_float", holding("f32", [1, 2, 3]), result, scratch, np.float32(0))
    assert values_of(result).tolist() == [6]
    assert np.isnan(values_of(scratch)).all()


@pytest.mark.parametrize(("tie", "expected"), [("left", [0, 1]), ("right", [2, 1])])
def test_ties_of_a_reduction_with_index(vector, tie, expected):
    source, value, index = holding("f32", [[5, 1, 5], [0, np.nan, 9]]), empty("f32", 2, 1), empty("i32", 2, 1)
    vector.call(f"reduce_max_with_index_{tie}_ar_float", source, value, index, empty("f32", 0), -np.inf)
    assert values_of(index).ravel().tolist() == expected


def test_a_load_pads_to_the_end_of_its_block(vector):
    tile = holding("f32", [9] * 16)
    vector.call("load_gm_to_ubuf_1d_float", holding("f32", [1, 2, 3]), tile.laid_out([3], [1], 2), 2, np.float32(-1), 2)
    assert values_of(tile).tolist() == [-1, -1, 1, 2, 3, -1, -1, -1] + [9] * 8


def test_an_atomic_store_adds_every_element_to_a_repeated_address(vector):
    total = holding("f32", [10])
    lanes = holding("f32", np.arange(32)).laid_out([4], [8])
    vector.call("store_ubuf_to_gm_1d_float", lanes, total.laid_out([4], [0]), 1)
    assert values_of(total).tolist() == [58]


def unaligned(element):
    return empty(element, 32).laid_out([8], [1], 1)


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("store_ubuf_to_gm_1d_float", [unaligned("f32"), empty("f32", 8), 1]),
        ("store_ubuf_to_gm_1d_float", [empty("f32", 8), empty("f32", 16).laid_out([8], [2]), 0]),
        ("vcast_bfloat16_t_to_float_1d_with_mode", [unaligned("bf16"), empty("f32", 8), 0]),
        ("vnot_1d_bool", [unaligned("i1"), empty("i1", 8)]),
    ],
)
def test_what_the_chip_would_get_wrong_is_a_fault(vector, name, operands):
    with pytest.raises(Fault, match="device library needs"):
        vector.call(name, *operands)


def in_l1(cube, matrix):
    fractal = empty("f16", -(-matrix.shape[1] // 16), -(-matrix.shape[0] // 16), 16, 16)
    cube.call("nd2nz_half", holding("f16", matrix), fractal)
    return fractal


@pytest.mark.parametrize("variant", ["", "_ta", "_tb", "_ta_tb"])
def test_matrix_products_accumulate(cube, variant):
    generator = np.random.default_rng(0)
    a, b = generator.integers(-4, 5, (20, 35)), generator.integers(-4, 5, (35, 40))
    lhs, rhs = in_l1(cube, a.T if "_ta" in variant else a), in_l1(cube, b.T if "_tb" in variant else b)
    accumulator, result = empty("f32", 3, 2, 16, 16), empty("f32", 20, 40)
    for first in (1, 0):
        cube.call(f"mma_tile_half_to_float{variant}", lhs, rhs, first, 20, 35, 40, accumulator, *NO_EVENTS)
    cube.call("fixpipe_nz2nd_float_to_float_4d_to_2d", accumulator, result, 0, 1, 0, 0)
    np.testing.assert_array_equal(values_of(result), np.maximum(2 * a @ b, 0))


def test_a_bias_starts_the_accumulator(cube):
    ones, bias, accumulator = in_l1(cube, np.ones((16, 16))), empty("f32", 2, 1, 16, 8), empty("f32", 1, 1, 16, 16)
    cube.call("nd2nz_forbias_float", holding("f32", [np.arange(16)]), bias)
    cube.call("mma_tile_with_float_bias_half_to_float", ones, ones, 1, 16, 16, 16, bias, accumulator, *NO_EVENTS)
    assert values_of(accumulator)[0, 0].tolist() == [list(range(16, 32))] * 16


def test_an_empty_product_leaves_the_accumulator_uninitialised(cube):
    ones, accumulator = in_l1(cube, np.ones((16, 16))), empty("f32", 1, 1, 16, 16)
    cube.call("mma_tile_half_to_float", ones, ones, 1, 16, 0, 16, accumulator, *NO_EVENTS)
    assert np.isnan(values_of(accumulator)).all()


def test_the_cube_cannot_load_strided_rows(cube):
    with pytest.raises(Fault, match="contiguous"):
        cube.call("nd2nz_half", empty("f16", 16, 16).laid_out([16, 16], [1, 16]), empty("f16", 1, 1, 16, 16))
