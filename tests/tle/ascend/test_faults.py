"""Each record of a fault is true: the fault shows with its workaround off, and is gone with it on."""

import re

import pytest

import tle
from ascend import fault_table
from ascend.fault_table import REPRODUCERS
from tle.runtime.dispatcher import Dispatcher
from tle_codegen.ascend import AscendTarget, faults
from tle_codegen.ascend.faults import Fault, faults_of


def case(fault):
    fallback = REPRODUCERS[fault].fallback
    return pytest.param(fault, id=fault.name, marks=[pytest.mark.falls_back(match=fallback)] if fallback else [])


@pytest.mark.parametrize("fault", [case(fault) for fault in REPRODUCERS])
def test_a_fault_shows_only_with_its_workaround_off(fault, monkeypatch, uncut):
    symptom, run, _, hidden_by = REPRODUCERS[fault]
    # The reproducers share their kernels with other tests, so no kernel may keep what it compiled to.
    monkeypatch.setattr(
        Dispatcher,
        "_entries",
        property(lambda _: {}, lambda self, entries: vars(self).update(_entries=entries)),
        raising=False,
    )
    monkeypatch.setattr(faults, "switched_off", {*hidden_by})
    with tle.target("sim"):
        run()
        faults.switched_off.add(fault)
        with pytest.raises(symptom.error, match=symptom.pattern or re.escape(fault.value.finding)) as raised:
            run()
    assert symptom.pattern or fault.value.finding
    assert "TLE_STRICT" not in str(raised.value)


def test_each_record_has_a_reproducer_or_says_why_not():
    assert len(Fault) == len(Fault.__members__)
    assert {fault for fault in Fault if not fault.value.unshown} == set(REPRODUCERS)


def test_a_workaround_runs_for_the_versions_of_its_record_and_for_unknown_ones(monkeypatch):
    version = AscendTarget("Ascend910B4").toolchain.version
    assert version in faults.KNOWN_VERSIONS
    assert faults_of(version) == faults_of("9.9") == faults_of("") == set(Fault)
    monkeypatch.setattr(faults, "KNOWN_VERSIONS", (version, "9.9"))
    assert not faults_of("9.9")


def test_the_table_in_the_docs_is_current():
    assert fault_table.PAGE.read_text() == fault_table.page(), fault_table.__doc__
