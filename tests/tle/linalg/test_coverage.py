"""All of ``triton.language`` is either exercised by the suite or refused by name."""

import triton.language as tl

import op_table
from support import LIMITS, TARGETS


def test_every_public_name_is_exercised():
    """The suite's tests of a refused name check that it is refused, so those count too."""
    assert set(tl.__all__) - op_table.exercised() == set()


def test_the_cpu_refuses_only_inline_assembly():
    assert [label for label, limit in LIMITS.items() if "cpu" in limit.targets] == ["inline assembly"]


def test_every_limit_has_a_target_a_reason_and_a_test():
    suite = "".join(path.read_text() for path in op_table.SUITE.glob("*.py"))
    for label, limit in LIMITS.items():
        assert limit.targets and limit.reason and f'limit("{label}")' in suite, label
        assert all(target.startswith(tuple(TARGETS)) for target in limit.targets), label


def test_the_table_in_the_docs_is_current():
    assert op_table.PAGE.read_text() == op_table.page(), "run `python tests/tle/op_table.py`"
