"""The command ``tle explain``. Private."""

from tle.explain.command import main

__all__ = ["main"]
