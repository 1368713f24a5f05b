"""Reads stock Triton's TTIR text into TLE IR, for the analyses."""

from tle_codegen.analysis.ttir.convert import parse_ttir

__all__ = ["parse_ttir"]
