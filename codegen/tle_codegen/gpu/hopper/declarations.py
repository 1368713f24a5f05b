"""The ops that only Hopper has, and the attributes by which its passes signal. ``emitter.py`` lowers them."""

from functools import partial

from tle_codegen import ir

# Multiplies each row by its factor, unless all factors are 1.
ir.declare("hopper.rescale", "accumulator factors", level=ir.Level.LOWERED)
# The same tensor, which is computed by this point.
ir.declare("hopper.settle", "accumulator", level=ir.Level.LOWERED)
# Each thread loads its own elements in this layout: so many as one vector, or one for each run of so many equal ones.
ir.declare_signals(["tt.load"], "vector repeats")
ir.declare_signals(["tle.write"], "layout")
# So many programs make this copy together, and each fetches a part of it for all.
ir.declare_signals(["tle.bulk_load", "tle.bulk_fill"], "multicast")
# The role's two warpgroups start this dot one after the other.
ir.declare_signals(["tle.async_dot"], "in_turns")
# It also lets later bulk copies see this thread's stores to global memory.
ir.declare_signals(["tle.fence"], "for_global_memory")
# The watchdog ends this wait if it lasts too long.
ir.declare_signals(["tle.pipe_acquire", "tle.pipe_wait"], "watched")

_lowered = partial(ir.declare, level=ir.Level.LOWERED)
# The barriers on which a role's bulk loads complete, and each warp's arrival at the barrier of a group.
_lowered("hopper.queue", "", "capacity warps")
_lowered("hopper.arrive", "queue group", results=0)
# Waits for the groups from `first` up to `end`, and gives the first that it has not waited for.
_lowered("hopper.await", "queue first end")
# Gives a role's first warpgroup the first turn, and takes back the one that is left over at the end.
_lowered("hopper.first_turn last_turn", results=0)
# Waits until every slot that was committed has been filled.
_lowered("hopper.drain", "pipe phases", results=0)
