from contextlib import contextmanager

import pytest

import tle
from helpers import line_of


@pytest.fixture(autouse=True)
def on_the_checker():
    with tle.target("check"):
        yield


@pytest.fixture
def caught():
    """Expects a CheckError of a kind at the kernel's line with the marker ``at``, and a note at the marker ``note``."""

    @contextmanager
    def expect(kind, kernel, at, match=None, note=None):
        with pytest.raises(tle.CheckError, match=match) as raised:
            yield
        error = raised.value
        assert (error.kind, error.file, error.line) == (kind, kernel.fn.__code__.co_filename, line_of(kernel, at))
        if note:
            assert line_of(kernel, note) in [remark.location.line for remark in error.notes]

    return expect
