"""The pointer and mask analysis: what each access to global memory touches, and in what pattern."""

from tle_codegen.analysis.pointers.access import Access, AccessKind, PointerAnalysis
from tle_codegen.analysis.pointers.elements import ElementBuilder
from tle_codegen.analysis.pointers.masks import Bound, Condition
from tle_codegen.analysis.pointers.sources import pointer_sources
from tle_codegen.analysis.pointers.strides import Formula, Irregular, Stride, StrideAnalysis, describe

__all__ = [
    "Access",
    "AccessKind",
    "Bound",
    "Condition",
    "ElementBuilder",
    "Formula",
    "Irregular",
    "PointerAnalysis",
    "Stride",
    "StrideAnalysis",
    "describe",
    "pointer_sources",
]  # fmt: skip
