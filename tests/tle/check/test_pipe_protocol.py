import pytest
import torch

import tle
from helpers import kernel_from, line_of

PRELUDE = """
@triton.jit
def kernel(out):
    ring = tle.pipe(capacity=2)
    writer, reader = ring.writer(), ring.reader()
    writer.acquire(0)
    writer.commit(0)
    tl.store(out, 1.0)
"""


def run(steps, folder):
    kernel, out = kernel_from(PRELUDE + "".join(f"    {step}\n" for step in steps), folder), torch.zeros(1)
    with tle.target("check"):
        try:
            kernel[(1,)](out)
        except tle.CheckError as error:
            assert (error.kind, error.line) == ("race", line_of(kernel, "#!"))
            raise
    return out.item()


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        (["writer.commit(1)  #!"], "no `acquire` before it"),
        (["writer.commit(0)  #!"], "committed already"),
        (["reader.release(0)  #!"], "no `wait` before it"),
        (["reader.wait(0)", "reader.release(0)", "reader.wait(0)  #!"], "released already"),
        (["writer.acquire(3)  #!"], "step 1 of the same slot was skipped"),
    ],
)
def test_a_step_out_of_turn_is_reported(tmp_path, steps, complaint):
    with pytest.raises(tle.CheckError, match=complaint):
        run(steps, tmp_path)


def test_a_held_step_may_be_asked_for_again(tmp_path):
    assert run(["reader.wait(0)", "reader.wait(0)", "reader.release(0)", "writer.acquire(2)"], tmp_path) == 1
