"""The functions of libdevice that the vendor compiler lacks, from those that it has."""

from __future__ import annotations

from tle_codegen.ascend.rewrites.rules import Rules

RULES = Rules()
