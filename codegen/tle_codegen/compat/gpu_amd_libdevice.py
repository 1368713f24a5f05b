"""AMD's libdevice, with the ``rint`` that Triton 3.6 lacks."""

from typing import Any

from triton.language.extra.hip import libdevice

rint = libdevice.nearbyint


def __getattr__(name: str) -> Any:
    return getattr(libdevice, name)
