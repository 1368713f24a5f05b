import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import line_of


@triton.jit
def three_faults(x, out, winner):
    offsets = tl.arange(0, 8)
    values = tl.load(x + offsets - 1)
    tl.store(out + 8 * tl.program_id(0) + offsets, values + tl.load(x + offsets, offsets < 4))
    tl.store(winner, tl.program_id(0))


def findings(target):
    out = torch.zeros(3, 8)
    with tle.target(target), pytest.raises(tle.CheckError) as raised:
        three_faults[(3,)](torch.arange(1.0, 9.0), out, torch.zeros(1))
    later = [note.message.split(": ")[1] for note in raised.value.notes if note.message.startswith("finding")]
    assert raised.value.line == line_of(three_faults, "offsets - 1")
    return [raised.value.kind, *later], out[2].tolist()


def test_the_checker_stops_at_the_first_finding_unless_it_is_asked_for_all():
    assert findings("check") == (["out-of-bounds"], [0] * 8)
    assert findings("check:all") == (["out-of-bounds", "undefined-value", "race"], [1, 3, 5, 7, 4, 5, 6, 7])


def test_masked_loads_can_count_as_zeros():
    assert findings("check:all,zeros")[0] == ["out-of-bounds", "race"]


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match="check:all"), tle.target("check:most"):
        pass
