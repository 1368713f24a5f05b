"""The timing model on hand-written final IR, whose cycles can be worked out from the model's figures."""

import pytest
import torch

from simulator.final_ir_programs import CHIP, LOAD, STORE, TILE, kernel_of, parse
from tle_codegen.ascend.chips import CHIPS
from tle_codegen.ascend.simulator.elements import ELEMENTS
from tle_codegen.ascend.simulator.memory import Buffer, Memref, poisoned
from tle_codegen.ascend.timing import figures, time_launch
from tle_codegen.ascend.timing.costs import instructions_of
from tle_codegen.ascend.timing.instructions import Kind, Segment, Transfer, run
from tle_codegen.ascend.timing.timeline import Timeline
from tle_codegen.ascend.timing.traffic import Traffic

CLOCK = CHIP.rates["clock"]
HANDOVER = "hivm.hir.set_flag[<PIPE_MTE2>, <PIPE_MTE3>, <EVENT_ID0>]\n"
HANDOVER += HANDOVER.replace("set_flag", "wait_flag")
BARRIER = "hivm.hir.pipe_barrier[<PIPE_MTE2>]\n"


def timed(blocks=1, **bodies):
    tensors = {"x": torch.zeros(1 << 16), "y": torch.zeros(8)}
    return time_launch(kernel_of(parse(**bodies)), (blocks, 1, 1), tensors)


def view(dtype, *sizes, strides=None, offset=0):
    dense = Memref.dense(Buffer("", poisoned(0), 0, 0, 0), ELEMENTS[dtype], sizes)
    return dense.laid_out(sizes, strides or dense.strides, offset)


def cycles_on(pipe, name, *operands):
    issued = instructions_of(name, operands, CHIP)
    return sum(each.cycles for each in issued if each.kind is Kind.RUN and each.pipe == pipe)


def test_pipes_overlap_unless_an_event_orders_them():
    load, store = (timed(vector=TILE + body).cycles for body in (LOAD, STORE))
    start = timed(vector="").cycles
    assert timed(vector=TILE + LOAD + STORE).cycles == pytest.approx(load)
    assert timed(vector=TILE + LOAD + HANDOVER + STORE).cycles == pytest.approx(
        load + store - start - figures.CALL_ISSUE
    )


def test_copies_hide_each_others_latency_unless_a_barrier_separates_them():
    hidden = figures.COPY_LATENCY["global to UB"] - figures.COPY_START
    assert timed(vector=TILE + LOAD + BARRIER + LOAD).cycles - timed(vector=TILE + LOAD * 2).cycles == pytest.approx(
        hidden
    )


def test_a_flag_holds_the_cube_until_both_vector_cores_have_set_it():
    signal = "hivm.hir.sync_block_set[<VECTOR>, <PIPE_MTE2>, <PIPE_S>] flag = 1\n"
    wait = "hivm.hir.sync_block_wait[<CUBE>, <PIPE_MTE2>, <PIPE_S>] flag = 1\n"
    only_second = f"%second = arith.cmpi eq, %sub, %c1 : index\nscf.if %second {{\n{TILE}func.{LOAD}}}\n"
    waited = timed(vector=only_second + signal, cube=wait).cycles - timed(vector=only_second, cube="").cycles
    assert waited == pytest.approx(figures.CROSS_CORE_LATENCY)


def test_blocks_beyond_the_cores_wait_for_a_free_one():
    body = f"%many = arith.constant 2000 : index\nscf.for %i = %c0 to %many step %c1 {{\n{TILE}func.{LOAD}}}\n"
    one, full, over = (timed(blocks, vector=body).cycles for blocks in (1, 40, 41))
    assert full == pytest.approx(one, rel=0.1) and over == pytest.approx(2 * one, rel=0.05)


@pytest.mark.parametrize(("dtype", "blocks_per_cycle"), [("f16", 1), ("i8", 2), ("f32", 1 / 4)])
def test_the_cube_multiplies_one_fractal_of_32_bytes_a_cycle(dtype, blocks_per_cycle):
    a, total = view(dtype, 1, 1, 1, 1), view("f32", 4, 4, 16, 16)
    cycles = cycles_on("M", "mma_tile_half_to_float", a, a, 1, 64, 64, 64, total, *[-1] * 7, 0)
    assert cycles == figures.CUBE_START + 4**3 / blocks_per_cycle


def test_a_product_overlaps_its_loads_with_the_one_before_only_if_it_is_handed_the_events():
    a, total = view("f16", 1, 1, 1, 1), view("f32", 16, 8, 16, 16)

    def ten_products(*events):
        calls = [(a, a, 1, 128, 64, 256, total, *[-1] * 4, index, *events, 0) for index in range(10)]
        issued = [each for call in calls for each in instructions_of("mma_tile_half_to_float", call, CHIP)]
        return Timeline(lambda transfer: 0).run([((Segment("cube", issued),),)], ["cube"])[0].cycles

    loads, product = 128 * 64 * 2 / 256 + 256 * 64 * 2 / 128, 8 * 4 * 16
    assert ten_products(-1, -1) == pytest.approx(10 * (loads + product), rel=0.05)
    assert ten_products(0, 1) == pytest.approx(loads + 10 * product, rel=0.05)


@pytest.mark.parametrize(
    ("name", "operands", "cycles"),
    [
        ("vadd_1d_float", [view("f32", 6400)] * 3, 200),
        ("vmuls_vs_1d_float", [view("f32", 6400), None, view("f32", 6400)], 100),
        ("vexp_1d_half", [view("f16", 12800)] * 2, 400),
        ("vcast_half_to_float_1d_with_mode", [view("f16", 6400), view("f32", 6400), None], 100),
        ("vadd_2d_float", [view("f32", 100, 16, strides=(24, 1))] * 3, 200),  # A short row takes a whole repeat.
    ],
)
def test_a_vector_routine_costs_its_repeats(name, operands, cycles):
    assert cycles_on("V", name, *operands) == cycles


def test_a_misaligned_operand_sends_the_work_to_the_scalar_unit():
    operands = view("f32", 100, offset=1), view("f32", 100), view("f32", 100)
    assert cycles_on("V", "vadd_1d_float", *operands) == 0
    assert cycles_on("S", "vadd_1d_float", *operands) > 100 * figures.SCALAR_ACCESS


def test_short_rows_of_a_copy_cost_more_than_their_bytes():
    def transfer(remote):
        operands = remote, view("f32", 64, 8), None, None, None
        return instructions_of("load_gm_to_ubuf_2d_float", operands, CHIP)[-1].transfer

    dense, strided = transfer(view("f32", 64, 8)), transfer(view("f32", 64, 8, strides=(1000, 1)))
    assert (dense.bytes, dense.charged, strided.bytes, strided.charged) == (
        2048,
        2048,
        2048,
        64 * figures.MIN_ROW_BYTES,
    )


@pytest.mark.parametrize(
    ("size", "is_gathered", "misses"),
    [
        (2**30, False, 1),
        (2**20, False, 0),
        (2**20, True, 0),
        (2**28, False, 1 / 4),
        (2**28, True, 1 / 4 + 3 / 4 * 5 / 8),
    ],
)
def test_a_load_misses_l2_once_or_if_it_gathers_from_more_than_l2_holds(size, is_gathered, misses):
    transfer = Transfer("global to UB", False, 1024, 1024, 3, is_gathered)
    traffic = Traffic(CHIP, {Segment("vector", [run("MTE2", 0, 0, transfer)]): 2**20}, {3: size})
    seconds = 1024 * (misses / CHIP.rates["global to UB"] + (1 - misses) / CHIP.rates["L2 to UB"])
    assert traffic.cycles(transfer) == pytest.approx(seconds * CLOCK, rel=0.01)


def test_every_simulated_chip_has_rates():
    simulated = [chip for name, chip in CHIPS.items() if name.startswith(("Ascend910B", "Ascend910_93"))]
    assert len(simulated) == 12 and all(chip.rates.keys() == CHIP.rates.keys() for chip in simulated)
