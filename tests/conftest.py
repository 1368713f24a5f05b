"""Runs the kernel suite on any target.

``--target cpu|check|sim|cuda|npu`` runs each test that takes the ``device`` fixture there; the option may be repeated.
``--compile-for cuda:90`` also compiles every kernel that such a test launches for that target, with no device.
Every test runs with ``TLE_STRICT=1``, and has the IR verified after every pass.
"""

import gc
import re
from contextlib import ExitStack
from functools import partial
from unittest import mock

import pytest
import torch

import tle
from operators import plans_for
from tle.ops._registration import IMPLEMENTATIONS
from tle.runtime.launch import observe_launches
from tle_codegen import errors, pipeline
from tle_codegen.ascend import AscendTarget, budget

pytest.register_assert_rewrite("helpers", "ir_text")
PASSED = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--target", action="append", default=[], help="where the suite runs (default: cpu)")
    parser.addoption("--compile-for", action="append", default=[], help="a target to compile the suite for")


def pytest_configure(config):
    config.addinivalue_line("markers", "refused(*targets, match): targets with these prefixes must refuse the kernel")
    config.addinivalue_line("markers", "falls_back(*targets, match): targets with these prefixes must fall back")
    config.addinivalue_line("filterwarnings", "ignore::tle.FallbackWarning")
    pipeline.verify_each_pass = True
    # A compile makes very many small objects. At the default threshold, looking for cycles takes a fifth of the time.
    gc.set_threshold(200_000, 10, 10)


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", metafunc.config.getoption("--target") or ["cpu"], indirect=True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def uncut(monkeypatch):
    """An overflow on Ascend is not answered with smaller tiles."""
    fingerprint = AscendTarget.fingerprint
    monkeypatch.setattr(budget, "MIN_TILE_BYTES", 1 << 30)
    monkeypatch.setattr(AscendTarget, "fingerprint", lambda self: f"{fingerprint(self)}:uncut")


def targets_of(request):
    """Where a test of the suite runs, and what it is compiled for."""
    target = request.node.callspec.params["device"]
    targets = ["Ascend" if target == "npu" else target, *request.config.getoption("--compile-for")]
    if refusal(request.node, targets[0]):  # The test then ends before its kernel is compiled for the others.
        return []
    return [target for target in targets if not refusal(request.node, target)]


@pytest.fixture(autouse=True)
def strict(request, monkeypatch):
    """A fallback is an error, unless the test has the mark ``falls_back`` for it. That must then come true."""
    marks, seen, refuse = list(request.node.iter_markers("falls_back")), [], errors.refuse

    def covers(mark, target):
        return not (mark.args and target) or target.startswith(mark.args)  # a bare pass names no target

    def refuse_unexpected(fallback, target):
        expected = [
            mark for mark in marks if covers(mark, target) and re.search(mark.kwargs["match"], fallback.message)
        ]
        if not expected:
            refuse(fallback, target)
        assert fallback.location, "a fallback needs the kernel's line"
        seen.extend((mark, target) for mark in expected)

    monkeypatch.setenv("TLE_STRICT", "1")
    monkeypatch.setattr(errors, "refuse", refuse_unexpected)
    yield
    for mark in marks if request.node.stash.get(PASSED, False) else ():
        found = [target for other, target in seen if other is mark]
        wanted = (
            [name for name in targets_of(request) if covers(mark, name)] if "device" in request.fixturenames else [""]
        )
        missing = [name for name in wanted if not any(not target or target.startswith(name) for target in found)]
        assert not missing, f"the expected fallback {mark.kwargs['match']!r} did not happen {' '.join(missing)}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    item.stash[PASSED] = True
    return result


def refusal(item, target):
    """What the error must say, if the test is marked as one that ``target`` refuses."""
    patterns = (mark.kwargs["match"] for mark in item.iter_markers("refused") if target.startswith(mark.args))
    return next(patterns, None)


class CrossCompiler:
    """Compiles what a test launches for other targets too."""

    def __init__(self, item, targets):
        self.item, self.targets = item, targets
        self.refused_by = set()
        self.runs = True

    def observe(self, launch):
        for target in self.targets:
            try:
                tle.compile(launch.kernel, *launch.args, target=target, **launch.kwargs)
            except tle.CompileError as error:
                pattern = refusal(self.item, target)
                if not (pattern and error.line and re.search(pattern, str(error))):
                    raise AssertionError(f"{target} does not compile {launch.kernel.__name__}") from error
                self.refused_by.add(target)
        return self.runs

    def rehearse(self, operator, *arguments):
        """The operators pick a kernel and tiles by target, so each target gets a rehearsal with its own."""
        for target in self.targets:
            with mock.patch.multiple(self, targets=[target], runs=False), tle.target("check"), plans_for(target):
                operator(*arguments)
        with mock.patch.object(self, "targets", []):
            return operator(*arguments)


@pytest.fixture
def device(request, monkeypatch):
    """The torch device for the test's tensors. Meanwhile, launches run on the chosen target."""
    target, others = request.param, CrossCompiler(request.node, request.config.getoption("--compile-for"))
    for name, operator in IMPLEMENTATIONS.items():
        monkeypatch.setitem(IMPLEMENTATIONS, name, partial(others.rehearse, operator))
    with ExitStack() as stack:
        stack.enter_context(observe_launches(others.observe))
        if target == "npu":
            __import__("torch_npu")
        elif target == "cuda":
            monkeypatch.setattr("tle.runtime.launch.uses_tle", lambda kernel: True)  # or Triton would keep plain ones
        else:
            stack.enter_context(tle.target(target))
        yield target if target in ("cuda", "npu") else "cpu"
    if not refusal(request.node, target):
        expected = {other for other in others.targets if refusal(request.node, other)}
        assert others.refused_by == expected, "a refusal is out of date"


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    target = getattr(pyfuncitem, "callspec", None) and pyfuncitem.callspec.params.get("device")
    pattern = target and refusal(pyfuncitem, "Ascend" if target == "npu" else target)
    if not pattern:
        return (yield)
    with pytest.raises(tle.CompileError, match=pattern) as raised:
        yield
    assert raised.value.line
    return True
