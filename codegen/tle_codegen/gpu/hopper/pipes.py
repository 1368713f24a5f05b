"""The PTX of pipes. Each slot has two ``mbarrier``s, at which each warp or each thread of a role arrives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.footprints import is_async_copy, shared_reads, shared_writes
from tle_codegen.analysis.snapshots import SIGNALS
from tle_codegen.gpu.hopper.layouts import WARP, threads_at
from tle_codegen.gpu.hopper.ptx_builder import NO_REORDERING
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.ir.ops import role_of

BARRIER_BYTES = 8
_TRY = "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;"
_WAIT = f"{{ .reg .pred done; again: {_TRY} @!done bra.uni again; }}"
#: The timer's upper half ticks every 4.3 seconds.
_WATCHED_WAIT = f"""{{
.reg .pred done;
.reg .b32 deadline, now;
{_TRY}
@done bra.uni over;
mov.u32 deadline, %globaltimer_hi;
add.u32 deadline, deadline, 5;
again:
{_TRY}
@done bra.uni over;
mov.u32 now, %globaltimer_hi;
setp.ge.u32 done, now, deadline;
@!done bra.uni again;
trap;
over:
}}"""
_ARRIVE = "mbarrier.arrive.shared::cta.b64 _, [$0];"
ELECT = ".reg .pred chosen; elect.sync _|chosen, 0xffffffff;"


def pipe_bytes(pipe: ir.Operation) -> int:
    return 2 * BARRIER_BYTES * int(pipe.attrs["capacity"])


def create(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """The barriers that say "filled" come first, and then those that say "free"."""
    ends = {user.attrs.get("reader"): threads_at(user, self.threads) for user in self.users.get(op.result, ())}
    ends |= {end: count // WARP for end, count in ends.items() if _arrives_by_warps(self, op.result, end)}
    sides = [sum(ends.get(end, self.threads) for end in side) for side in ([None], op.attrs["readers"])]
    sides[0] *= op.attrs.get("arrivals", 1)
    counts = [count for count in sides for _ in range(op.attrs["capacity"])]
    is_first = self.compare("eq", self.thread().value, 0)
    for index, count in enumerate(counts):
        code = f"mbarrier.init.shared::cta.b64 [$0+{index * BARRIER_BYTES}], {count};"
        self.ptx(code, [self.base_of(op.result).value], when=is_first)
    return op.results


def use(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    pipe, step = op.operands[0], self.integer(self[op.operands[1]])
    assert pipe.op
    capacity, is_about_freeing = pipe.op.attrs["capacity"], op.name in ("tle.pipe_acquire", "tle.pipe_release")
    barrier = (self.base_of(pipe) + (step % capacity + capacity * is_about_freeing) * BARRIER_BYTES).value
    if op.name in ("tle.pipe_acquire", "tle.pipe_wait"):
        # A new barrier counts as having just completed an odd phase, so every slot starts free.
        parity = (step // capacity + int(is_about_freeing)) % 2
        self.ptx(_WATCHED_WAIT if op.attrs.get("watched") else _WAIT, [barrier, parity.value])
    elif _arrives_by_warps(self, pipe, op.attrs.get("reader")):
        self.ptx(f"{{ bar.warp.sync -1; {ELECT} @chosen {_ARRIVE} }}", [barrier])
    else:
        self.ptx(_arrival(op), [barrier])
    return []


def _arrives_by_warps(self: TileBuilder, pipe: ir.Value, reader: str | None) -> bool:
    """Each arrival takes a turn of shared memory from the dots. But only a thread itself can wait for its copies."""
    end = (user for user in self.users[pipe] if user.attrs.get("reader") == reader)
    return not any(map(_starts_copies, {role_of(user) for user in end}))


def _starts_copies(role: ir.Block | None) -> bool:
    """Copies that the role has waited for before its first signal do not count."""
    is_running = has_signalled = False
    for op in role.walk() if role else ():
        has_signalled |= op.name in SIGNALS
        ends_all = op.name == "tle.wait" and (op.attrs["queue"], op.attrs["pending"]) == ("copies", 0)
        is_running = is_async_copy(op) or (is_running and not (ends_all and op.parent is role and not has_signalled))
    return is_running


def _arrival(signal: ir.Operation) -> str:
    """A thread that has started copies arrives when they have landed, without waiting for them."""
    role = role_of(signal)
    if role is None or not _starts_copies(role):
        return _ARRIVE
    earlier = (op for op in _since_last_signal(signal, role) if not op.declaration.queue)
    if any(shared_reads(op) or shared_writes(op) or ir.ops.pointers_written(op) for op in earlier):
        return f"cp.async.mbarrier.arrive.shared::cta.b64 [$0]; {_ARRIVE} {NO_REORDERING}"
    return f"cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0]; {NO_REORDERING}"


def _since_last_signal(signal: ir.Operation, role: ir.Block) -> Iterator[ir.Operation]:
    """The ops that no earlier signal can have covered."""
    assert signal.parent
    for op in reversed(signal.parent.ops[: signal.parent.ops.index(signal)]):
        if op.name in SIGNALS:
            return
        yield from op.walk()
    yield from role.walk()
