"""A model of how long a launch takes on a 910B, from the vendor compiler's final IR and published rates.

``tracing`` lists the instructions of sampled blocks, ``costs`` prices them, ``timeline`` orders them on the pipes, and
``launch`` spreads the blocks over the chip.
"""

from .launch import LaunchTiming, time_launch

__all__ = ["LaunchTiming", "time_launch"]
