"""The meaning of each op that the vendor compiler leaves in its final IR."""

from . import calls, control, debug, scalar, sync, views

__all__ = ["calls", "control", "debug", "scalar", "sync", "views"]
