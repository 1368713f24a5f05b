"""The op that only Hopper has, and the attributes by which its passes signal. ``emitter.py`` lowers them."""

from tle_codegen import ir

# Multiplies each row by its factor, unless all factors are 1.
ir.declare("hopper.rescale", "accumulator factors", level=ir.Level.LOWERED)
# The watchdog ends this wait if it lasts too long.
ir.declare_signals(["tle.pipe_acquire", "tle.pipe_wait"], "watched")
