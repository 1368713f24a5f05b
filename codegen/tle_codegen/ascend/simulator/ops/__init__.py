"""The meaning of each op that the vendor compiler leaves in its final IR."""

from . import calls, debug, scalar, sync, views

__all__ = ["calls", "debug", "scalar", "sync", "views"]
