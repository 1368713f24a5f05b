"""The timers, on a clock that the timed function advances."""

import json

import pytest
import torch

from tle import testing


class Clock:
    def __init__(self):
        self.seconds = 0.0

    def perf_counter(self):
        return self.seconds

    def taking(self, milliseconds):
        def advance():
            self.seconds += milliseconds / 1e3

        return advance


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(testing, "time", Clock())
    monkeypatch.setattr("tle.runtime.driver.time", testing.time)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    return testing.time


def test_do_bench_gives_milliseconds_in_each_form(clock):
    run = clock.taking(3)
    assert testing.do_bench(run) == pytest.approx(3)
    assert testing.do_bench(run, quantiles=[0.5]) == pytest.approx(3)
    assert testing.do_bench(run, quantiles=[0.5, 0.2, 0.8]) == pytest.approx([3] * 3)
    assert testing.do_bench(run, rep=31, return_mode="all") == pytest.approx([3] * 10)
    with pytest.raises(ValueError, match="return_mode"):
        testing.do_bench(run, return_mode="average")


def test_do_bench_npu_has_the_vendors_units(clock, tmp_path):
    assert testing.do_bench_npu(clock.taking(2)) == pytest.approx(2)
    assert testing.do_bench_npu([clock.taking(2), clock.taking(5)], collect_prof=False) == pytest.approx([2000, 5000])
    testing.do_bench_npu(clock.taking(2), active=3, prof_dir=tmp_path, keep_res=True)
    assert json.loads((tmp_path / "timings.json").read_text())["milliseconds"] == [pytest.approx([2] * 3)]
