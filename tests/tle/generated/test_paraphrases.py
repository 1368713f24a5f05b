from dataclasses import replace

import pytest

from generated import paraphrases
from generated.compare import compare
from generated.kernels import generate
from generated.test_generated import assert_agreement, may_fall_back, targets  # noqa: F401


def paraphrased(seed, target="check"):
    return replace(generate(seed, target), is_paraphrased=True)


@pytest.mark.parametrize("seed", range(100, 110))
def test_the_model_the_checker_and_the_target_agree_in_other_words(pytestconfig, seed):
    for target in targets(pytestconfig):
        assert_agreement(paraphrased(seed, target), target)


def test_every_rule_is_used_and_keeps_the_values(monkeypatch):
    unused = {*paraphrases.DETOURS, *paraphrases.RESTATEMENTS}

    def watched(rule):
        def apply(*arguments):
            if (made := rule(*arguments)) is not None:
                unused.discard(rule)
            return made

        return apply

    for name in "DETOURS", "RESTATEMENTS":
        monkeypatch.setattr(paraphrases, name, list(map(watched, getattr(paraphrases, name))))
    for seed in range(60):
        if unused:
            assert_agreement(paraphrased(seed), "check")
    assert not unused


def test_a_rule_that_changes_a_value_is_found(monkeypatch):
    def negated(builder, value):
        return builder.binary("mulf", value, -1) if str(value.type).endswith("xf32>") else None

    monkeypatch.setattr(paraphrases, "DETOURS", [negated])
    assert any((compare(paraphrased(seed), "check") or ())[:2] == ("check", "wrong result") for seed in range(10))
