import pytest
import torch

from simulator.final_ir_programs import LOAD, STORE, TILE, kernel_of, parse, run
from tle_codegen.ascend.simulator.faults import Fault, Unknown
from tle_codegen.ascend.timing import time_launch

SET = "hivm.hir.set_flag[<PIPE_MTE2>, <PIPE_MTE3>, <EVENT_ID0>]\n"
WAIT = "hivm.hir.wait_flag[<PIPE_MTE2>, <PIPE_MTE3>, <EVENT_ID0>]\n"
BARRIER = "hivm.hir.pipe_barrier[<PIPE_ALL>]\n"


def signal(core, flag=0, mode="INTRA_BLOCK"):
    sync = f"flag = {flag} ffts_base_addr = %flags sync_instr_mode = <{mode}_SYNCHRONIZATION>"
    return f"hivm.hir.sync_block_set[<{core}>, <PIPE_MTE3>, <PIPE_S>] {sync}\n"


def wait(core, flag=0):
    return f"hivm.hir.sync_block_wait[<{core}>, <PIPE_MTE3>, <PIPE_S>] flag = {flag}\n"


def fault_of(**program):
    with pytest.raises(Fault) as raised:
        run(**program)
    return raised.value


@pytest.mark.parametrize("sync", [SET + WAIT, BARRIER])
def test_flags_and_barriers_order_pipes(sync):
    assert run(vector=TILE + LOAD + sync + STORE).tolist() == list(range(8))


@pytest.mark.parametrize("body", [LOAD + STORE, SET + LOAD + WAIT + STORE, LOAD + BARRIER + STORE + LOAD])
def test_unordered_pipes_race(body):
    fault = fault_of(vector=TILE + body)
    assert fault.kind == "race"
    assert {fault.op.attributes["callee"].name[:4], fault.notes[0][1].attributes["callee"].name[:4]} == {"load", "stor"}


@pytest.mark.parametrize(("pipe", "transfer"), [("MTE2", LOAD), ("MTE3", STORE)])
def test_overlapping_transfers_of_one_pipe_need_its_barrier(pipe, transfer):
    def twice(between):
        return TILE + LOAD + BARRIER + transfer + between + transfer + BARRIER + STORE

    assert run(vector=twice(BARRIER.replace("ALL", pipe))).tolist() == list(range(8))
    for between in ("", BARRIER.replace("ALL", "V")):
        assert "its own earlier instruction" in str(fault_of(vector=twice(between)))


def test_a_round_trip_of_flags_orders_a_pipe_with_itself():
    back = (SET + WAIT).replace("<PIPE_MTE2>, <PIPE_MTE3>", "<PIPE_MTE3>, <PIPE_MTE2>")
    assert run(vector=TILE + LOAD + SET + WAIT + back + LOAD + BARRIER + STORE).tolist() == list(range(8))


def test_fresh_memory_is_poisoned():
    assert run(vector=TILE + STORE).isnan().all()


def test_buffers_at_one_address_share_memory():
    other = STORE.replace("%tile", "%other")
    body = TILE + LOAD + BARRIER + TILE.replace("%tile", "%other") + other
    assert run(vector=body).tolist() == list(range(8))


def test_waiting_for_an_event_that_is_not_set_is_a_deadlock():
    assert fault_of(vector=SET + WAIT + WAIT).kind == "deadlock"


def test_reading_past_a_tensor_is_a_fault():
    fault = fault_of(vector=TILE + LOAD, blocks=2)
    assert (fault.kind, str(fault)) == ("out-of-bounds", "an access reaches bytes 4 to 36 of `x`, which has 32")


def test_leaving_a_planned_buffer_is_a_fault():
    body = TILE + "%c8 = arith.constant 8 : index\n memref.store %zero, %tile[%c8] : !ub"
    assert "the UB buffer at address 0" in str(fault_of(vector=body))


def test_the_cube_core_has_no_ub():
    assert "'ub'" in str(fault_of(cube=TILE))


def test_a_pointer_made_from_an_integer_finds_its_tensor():
    other = torch.full((4,), 7.0)
    body = """
      %pointer = arith.constant {} : i64
      %view = hivm.hir.pointer_cast(%pointer) [%c1] : !global
      %value = memref.load %view[%c1] : !global
      memref.store %value, %y[%c0] : !global
    """
    assert run(vector=body.format(other.data_ptr()))[0] == 7
    assert "in no tensor" in str(fault_of(vector=body.format(64)))


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("%clock = hivm.hir.get_sys_cnt -> i64", "get_sys_cnt"),
        (TILE + "call @vtan_1d_float(%tile, %tile) : (!ub, !ub) -> ()", "vtan_1d_float"),
    ],
)
def test_what_is_unknown_is_refused(body, name):
    with pytest.raises(Unknown, match=name):
        run(vector=body)


EACH_VECTOR_WRITES = """
  %integer = arith.index_cast %sub : index to i32
  %float = arith.sitofp %integer : i32 to f32
  %value = arith.addf %float, %float : f32
  memref.store %value, %x[%sub] : !global
"""
COPY_SECOND = "%second = memref.load %x[%c1] : !global\n memref.store %second, %y[%block] : !global\n"


def test_the_cube_waits_for_both_vector_cores():
    assert run(cube=wait("CUBE") + COPY_SECOND, vector=EACH_VECTOR_WRITES + signal("VECTOR"))[0] == 2


def test_cores_race_without_a_flag():
    assert fault_of(cube=COPY_SECOND, vector=EACH_VECTOR_WRITES).kind == "race"


def on_core(index, body):
    return f"%is{index} = arith.cmpi eq, %sub, %c{index} : index\n scf.if %is{index} {{\n {body} }}\n"


@pytest.mark.parametrize(
    ("body", "races"),
    [
        ("memref.store %zero, %y[%c0] : !global", False),
        (EACH_VECTOR_WRITES.replace("%x[%sub]", "%x[%c0]"), True),
        ("%old = memref.load %y[%c0] : !global\n" + on_core(0, "memref.store %old, %y[%c0] : !global"), False),
        ("%old = memref.load %y[%c0] : !global\n memref.store %old, %y[%sub] : !global", True),
    ],
)
def test_vector_cores_race_only_if_something_comes_of_it(body, races):
    if races:
        assert fault_of(cube=BARRIER, vector=body).kind == "race"
    else:
        assert not run(cube=BARRIER, vector=body).any()


def test_a_deadlock_names_every_waiting_core():
    fault = fault_of(cube=wait("CUBE", 1) + signal("CUBE", 2), vector=wait("VECTOR", 2) + signal("VECTOR", 1))
    assert (fault.kind, fault.op.attributes["static_flag_id"]) == ("deadlock", 1)
    assert [message for message, _ in fault.notes] == [f"vector core {i} of block 0 waits for flag 2" for i in (0, 1)]


GRID_BARRIER = signal("VECTOR", mode="INTER_BLOCK") + wait("VECTOR")


def test_a_grid_barrier_holds_every_block():
    body = "memref.store %zero, %x[%block] : !global\n" + GRID_BARRIER + COPY_SECOND
    assert run(vector=body, blocks=8, y=torch.ones(8)).tolist() == [0] * 8


def test_a_grid_barrier_over_more_blocks_than_cores_is_a_deadlock():
    fault = fault_of(vector=GRID_BARRIER, blocks=41)
    assert fault.kind == "deadlock"
    assert "40 blocks at a time" in fault.notes[-1][0]


def test_a_block_that_polls_lets_later_blocks_run():
    body = """
      scf.while : () -> () {
        memref.store %zero, %x[%block] : !global
        %flag = memref.load %x[%c1] : !global
        %again = arith.cmpf une, %flag, %zero : f32
        scf.condition(%again)
      } do {
        scf.yield
      }
    """
    assert run(vector=body + COPY_SECOND, blocks=2, y=torch.ones(8)).tolist() == [0, 0] + [1] * 6


SCALAR_CASES = {
    "arith.divsi %minus7, %two : i8": -3,
    "arith.floordivsi %minus7, %two : i8": -4,
    "arith.remsi %minus7, %two : i8": -1,
    "arith.divui %minus7, %two : i8": 124,
    "arith.shrui %minus7, %two : i8": 62,
    "arith.shrsi %minus7, %two : i8": -2,
    "arith.maxui %minus7, %two : i8": -7,
    "arith.muli %big, %two : i8": -56,
    "arith.extsi %below : i1 to i8": -1,
    "arith.extui %below : i1 to i8": 1,
    "arith.select %unordered, %two, %big : i8": 2,
    "arith.select %ordered, %two, %big : i8": 100,
    "arith.fptosi %rounded : bf16 to i8": 64,
}


def test_scalars_wrap_round_and_compare_as_their_types_do():
    body = """
      %minus7 = arith.constant -7 : i8
      %two = arith.constant 2 : i8
      %big = arith.constant 100 : i8
      %below = arith.cmpi ult, %two, %minus7 : i8
      %nan = arith.divf %zero, %zero : f32
      %unordered = arith.cmpf ult, %nan, %zero : f32
      %ordered = arith.cmpf one, %nan, %zero : f32
      %almost = arith.constant 63.9 : f32
      %rounded = arith.truncf %almost : f32 to bf16
    """
    for index, case in enumerate(SCALAR_CASES):
        body += f"""
          %r{index} = {case}
          %f{index} = arith.sitofp %r{index} : i8 to f32
          %i{index} = arith.constant {index} : index
          memref.store %f{index}, %y[%i{index}] : !global
        """
    assert dict(zip(SCALAR_CASES, run(vector=body, y=torch.zeros(len(SCALAR_CASES))).tolist())) == SCALAR_CASES


def test_control_flow_may_nest_deeper_than_pythons():
    inner = TILE + "func." + LOAD + "hivm.hir.pipe_barrier[<PIPE_ALL>]\nfunc." + STORE
    body = f"{inner}%sum0 = arith.addi %c0, %c1 : index\n"
    for depth in range(1, 41):
        loop = f"%sum{depth} = scf.for %i{depth} = %c0 to %c1 step %c1 iter_args(%x{depth} = %c0) -> index"
        body = f"{loop} {{\n{body}scf.yield %sum{depth - 1} : index\n}}\n"
    body += "scf.for %once = %c0 to %sum40 step %c1 {\n hivm.hir.pipe_barrier[<PIPE_ALL>]\n}\n"
    assert torch.equal(run(vector=body, x=torch.arange(8.0))[:8], torch.arange(8.0))
    timing = time_launch(kernel_of(parse(vector=body)), (1, 1, 1), {"x": torch.zeros(8), "y": torch.zeros(8)})
    assert timing.global_bytes == 64
    with pytest.raises(Fault, match="`x`") as raised:
        run(vector=body, x=torch.zeros(4))
    assert raised.value.op.name == "func.call"


def each_element(body, count=8):
    return f"%count = arith.constant {count} : index\n scf.for %i = %c0 to %count step %c1 {{\n {body} }}\n"


FILL = "%value = memref.load %x[%i] : !global\n memref.store %value, %tile[%i] : !ub\n"
#: The second half of %wide is %tile.
OVERLAID = """
  %middle = arith.constant 32 : i64
  %tile = hivm.hir.pointer_cast(%middle) : !ub
  %wide = hivm.hir.pointer_cast(%address) : memref<16xf32, #hivm.address_space<ub>>
"""
CLEAR = "memref.store %zero, %wide[%i] : memref<16xf32, #hivm.address_space<ub>>\n"
LOAD_LATE = (
    "%c4 = arith.constant 4 : index\n %late = arith.cmpi eq, %i, %c4 : index\n scf.if %late { func." + LOAD + "}"
)


def test_a_loop_over_elements_moves_each():
    assert run(vector=TILE + each_element(FILL) + STORE).tolist() == list(range(8))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (TILE + each_element(FILL, 9), "bytes 32 to 36 of `x`"),
        (OVERLAID + each_element(CLEAR, 17), "bytes 64 to 68 of the UB buffer"),
        (OVERLAID + LOAD + each_element(CLEAR, 16), "without waiting for pipe MTE2"),
        (OVERLAID + each_element(LOAD_LATE + CLEAR, 16), "without waiting for pipe MTE2"),
    ],
)
def test_a_late_iteration_over_elements_is_checked_like_the_first(body, message):
    assert message in str(fault_of(vector=body))


def test_another_core_races_with_a_late_iteration_over_elements():
    clear_last = "%c7 = arith.constant 7 : index\n memref.store %zero, %x[%c7] : !global\n"
    assert fault_of(cube=each_element("%value = memref.load %x[%i] : !global\n"), vector=clear_last).kind == "race"
