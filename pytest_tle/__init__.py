"""TLE's pytest plugin. It is outside the package ``tle``, so that a run without its options imports nothing of TLE."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tle", "the Triton Language Extension")
    group.addoption("--tle-npu", action="store_true", help="run host code for torch_npu with no NPU")
    group.addoption("--tle-target", help="how kernels run on the host: cpu, check, sim or sim:<chip>")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A project's ``conftest.py`` may already import ``torch_npu``."""
    options = early_config.known_args_namespace
    if options.tle_npu or options.tle_target:
        from tle.cli.run import prepare

        try:
            prepare(options.tle_target, options.tle_npu)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
