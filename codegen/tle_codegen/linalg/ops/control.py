"""Control flow, assertions and printing."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.linalg.emitter import Emitter
from tle_codegen.linalg.ops.table import lowers
from tle_codegen.linalg.text import Ref, dictionary, join, quoted, typed


def _fresh(emitter: Emitter, values: Sequence[ir.Value]) -> list[Ref]:
    refs = [emitter.fresh(value.type) for value in values]
    emitter.bind(values, refs)
    return refs


def _types(refs: Sequence[Ref]) -> str:
    return f"({join(ref.type for ref in refs)})"


def _assignments(args: Sequence[Ref], inits: Sequence[Ref]) -> str:
    return f"({join(f'{arg} = {init}' for arg, init in zip(args, inits))})"


@lowers("scf.for")
def for_(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    loop, ours = ir.Loop.of(op), "element_loop" in op.attrs
    lower, upper, step = (emitter.index(bound) if ours else emitter[bound] for bound in op.operands[:3])
    index, results = emitter.fresh(lower.type), _fresh(emitter, op.results)
    header = f"scf.for {index} = {lower} to {upper} step {step}"
    if results:
        carried = _assignments(_fresh(emitter, loop.carried), emitter.refs(loop.inits))
        header += f" iter_args{carried} -> {_types(results)}"
    with emitter.region(header if ours else f"{header} : {index.type}", results):
        if ours:
            emitter.bind_index(loop.index, index)
        else:
            emitter.bind([loop.index], [index])
        emitter.body(loop.body)
    emitter.line("}" + dictionary(emitter.profile.loop_attributes(op)))
    return results


@lowers("scf.if")
def if_(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    results, (then, otherwise) = _fresh(emitter, op.results), op.regions
    with emitter.region(f"scf.if {emitter[op.operands[0]]}" + (f" -> {_types(results)}" if results else ""), results):
        emitter.body(then)
    if results or len(otherwise.ops) > 1:
        with emitter.region("} else"):
            emitter.body(otherwise)
    emitter.line("}")
    return results


@lowers("scf.while")
def while_(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    (test, body), inits, results = op.regions, emitter.refs(op.operands), _fresh(emitter, op.results)
    carried = _assignments(_fresh(emitter, test.args), inits) if inits else ""
    with emitter.region(f"scf.while {carried} : {_types(inits)} -> {_types(results)}", results):
        emitter.lower(test.ops[:-1])
        condition, *passed = emitter.refs(test.terminator.operands)
        emitter.line(f"scf.condition({condition}) {typed(passed)}")
    with emitter.region("} do"):
        emitter.raw(f"^bb0({join(f'{arg}: {arg.type}' for arg in _fresh(emitter, body.args))}):")
        emitter.body(body)
    emitter.line("}")
    return results


@lowers("tt.return")
def return_(emitter: Emitter, op: ir.Operation) -> None:
    emitter.line("func.return")


@lowers("tt.assert")
def assert_(emitter: Emitter, op: ir.Operation) -> None:
    kind = [f"tle.kind = {quoted(op.attrs['kind'])}"] if op.attrs.get("kind") else []
    emitter.line(f"cf.assert {emitter[op.operands[0]]}, {quoted(op.attrs['message'])}{dictionary(kind)}")


@lowers("tt.print")
def print_(emitter: Emitter, op: ir.Operation) -> None:
    flags = join("true" if signed else "false" for signed in op.attrs["signed"])
    attributes = [f"is_signed = array<i1{': ' if flags else ''}{flags}>", *(["hex"] if op.attrs["hex"] else [])]
    values = f" ({typed(emitter.refs(op.operands))})" if op.operands else ""
    emitter.line(f"tle.print {quoted(op.attrs['prefix'])}{values}{dictionary(attributes)}")


@lowers("tt.barrier", "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def already_ordered(emitter: Emitter, op: ir.Operation) -> None:
    """A program is one thread, and launches do not overlap."""
