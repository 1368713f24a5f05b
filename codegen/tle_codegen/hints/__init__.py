"""Hints: advice that never changes results, dispatched to a handler for each kind of target."""

from tle_codegen.hints.manager import BaseHintHandler, Hint, HintManager

__all__ = ["BaseHintHandler", "Hint", "HintManager"]
