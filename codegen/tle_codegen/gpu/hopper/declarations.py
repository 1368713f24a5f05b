"""The ops that the Hopper passes make, and the attributes by which they signal. ``emitter.py`` lowers them."""

from functools import partial

from tle_codegen import ir

_declare = partial(ir.declare, level=ir.Level.SCHEDULED)

# Starts a `wgmma`. Only another such dot may take the result before `hopper.settle` has.
_declare("hopper.dot", "left right accumulator?", "transposed", reads="left right")
_declare("hopper.settle", "accumulator", rules=[ir.rules.one_type])
# Multiplies each row by its factor, unless all factors are 1.
_declare("hopper.rescale", "accumulator factors")
# Waits until the queue, "copies" or "dots", has at most so many entries.
_declare("hopper.wait", "", "queue pending", results=0, synchronises=True)
# Lets `wgmma` see what was written to shared memory before.
_declare("hopper.fence", results=0, synchronises=True)

# The buffer is in shared memory, as a ring of so many stages.
ir.declare_signals(["tle.alloc"], "shared stages")
# The copy is asynchronous, with so many elements in each `cp.async`; the next copy is waited for with it.
ir.declare_signals(["tle.copy"], "vector joins_next")
# The load runs so many iterations ahead, into registers of this layout, in a loop that says so.
ir.declare_signals(["tt.load"], "level layout")
ir.declare_signals(["scf.for"], "prefetches")
# Another role watches for a deadlock in this wait.
ir.declare_signals(["tle.pipe_acquire", "tle.pipe_wait"], "watched")
