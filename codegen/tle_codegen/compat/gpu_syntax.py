"""The TTIR that differs from one Triton version to the next."""

from __future__ import annotations

from tle_codegen.compat import TRITON_VERSION

_CACHE_MODIFIERS = ("none", "ca", "cg", "wb", "cs", "wt", "cv")
_EVICTION_POLICIES = ("evict_normal", "evict_first", "evict_last")

#: The name and attributes of the op that makes a program's threads wait for each other's memory accesses.
BARRIER: tuple[str, dict[str, int]] = (
    ("ttg.barrier", {"addrSpace": 31}) if TRITON_VERSION >= (3, 7) else ("gpu.barrier", {})
)
#: Whether the values that warp-specialised partitions capture are operands of their own op, or of the one around it.
PARTITIONS_CAPTURE = TRITON_VERSION >= (3, 7)


def descriptor_type(block: tuple[int, ...], element: str) -> str:
    tile = "x".join([*map(str, block), element])
    return f"!tt.tensordesc<{tile}>" if TRITON_VERSION >= (3, 8) else f"!tt.tensordesc<tensor<{tile}>>"


def cache_attributes(cache: str | None, evict: str | None) -> dict[str, str]:
    """The attributes, as text, that give a load or store its cache modifier and eviction policy."""
    modifier, policy = cache or "none", evict or "evict_normal"
    if TRITON_VERSION < (3, 9):
        return {
            "cache": f"{_CACHE_MODIFIERS.index(modifier) + 1} : i32",
            "evict": f"{_EVICTION_POLICIES.index(policy) + 1} : i32",
        }
    if cache or evict:
        return {"cachePolicy": f"#tt.cache_policy<cache_modifier = {modifier}, eviction_policy = {policy}>"}
    return {}
