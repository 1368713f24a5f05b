"""Writing a function as MLIR text, one op at a time."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count

from tle_codegen import ir
from tle_codegen.errors import CompileError
from tle_codegen.linalg.profile import Profile
from tle_codegen.linalg.text import MemRef, Mixed, Ref, dictionary, join, literal, quoted, type_text, typed
from tle_codegen.location import Location

#: Emits an op, and returns what stands for its results.
Lowering = Callable[["Emitter", ir.Operation], Ref | Sequence[Ref] | None]


class Emitter:
    """``emitter[value]`` is the :class:`Ref` of a value that has been emitted. Every line gets the op's location."""

    def __init__(self, profile: Profile, lowerings: Mapping[str, Lowering]) -> None:
        self.profile = profile
        self.lowerings = lowerings
        self.location: Location | None = None
        self.leading: list[Ref] = []
        self.grid_sizes = [Ref(f"%grid_{axis}", "i32") for axis in "xyz"]
        self.program_ids = [Ref(f"%pid_{axis}", "i32") for axis in "xyz"]
        self._refs: dict[ir.Value, Ref] = {}
        self._numbers = count()
        self._lines: list[str] = []
        self._depth = 2
        self._shared: ChainMap[str, Ref] = ChainMap()
        self._locations: dict[str, str] = {}
        self._declarations: dict[str, None] = {}

    def module(self, function: ir.Function) -> str:
        profile = self.profile
        types = [*profile.leading_arguments, *(type_text(arg.type) for arg in function.args)]
        args = [Ref(f"%arg{position}", type) for position, type in enumerate(types)]
        self.leading, own = args[: len(profile.leading_arguments)], args[len(profile.leading_arguments) :]
        self.bind(function.args, own)
        self.lower(function.body.ops)
        attributes = {arg: dictionary(profile.argument_attributes(position)) for position, arg in enumerate(own)}
        header = join(
            f"{arg}: {arg.type}{attributes.get(arg, '')}" for arg in args + self.grid_sizes + self.program_ids
        )
        tail = dictionary(profile.function_attributes(), "attributes")
        lines = [
            f"module{dictionary(profile.module_attributes(), 'attributes')} {{",
            *(f"  {declaration}" for declaration in self._declarations),
            f"  func.func @{quoted(function.name)}({header}){tail} {{",
            *self._lines,
            f"  }} loc({self._location_text(function.location)})",
            "}",
        ]
        return "\n".join([*(f"{alias} = loc({text})" for text, alias in self._locations.items()), *lines, ""])

    def __getitem__(self, value: ir.Value) -> Ref:
        return self._refs[value]

    def refs(self, values: Iterable[ir.Value]) -> list[Ref]:
        return [self._refs[value] for value in values]

    def bind(self, values: Iterable[ir.Value], refs: Iterable[Ref]) -> None:
        self._refs.update(zip(values, refs, strict=True))

    def lower(self, ops: Iterable[ir.Operation]) -> None:
        outer = self.location
        for op in ops:
            self.location = op.location or outer
            if op.name not in self.lowerings:
                raise self.unsupported(op.name)
            results = self.lowerings[op.name](self, op)
            self.bind(op.results, [results] if isinstance(results, Ref) else results or ())
        self.location = outer

    def unsupported(self, what: str) -> CompileError:
        return CompileError(f"{what} is not supported on {self.profile.name}", self.location)

    def fresh(self, type: ir.Type | MemRef | str) -> Ref:
        """A new name, for a result or for an argument of a region."""
        return Ref(f"%v{next(self._numbers)}", type if isinstance(type, str | MemRef) else type_text(type))

    def line(self, text: str, name: str = "") -> None:
        """A whole op, or the last line of one with regions. ``name`` is the kernel's variable."""
        location = self._location_text(self.location)
        self.raw(f"{text} loc({quoted(name)}({location}))" if name else f"{text} loc({location})")

    def raw(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    def value(self, text: str, type: ir.Type | MemRef | str, name: str = "") -> Ref:
        """An op with one result."""
        result = self.fresh(type)
        self.line(f"{result} = {text}", name)
        return result

    def shared(self, text: str, type: ir.Type | MemRef | str) -> Ref:
        """Like :meth:`value`, for a pure op that need not be repeated."""
        if text not in self._shared:
            self._shared[text] = self.value(text, type)
        return self._shared[text]

    @contextmanager
    def region(self, header: str, results: Sequence[Ref] = ()) -> Iterator[None]:
        """Opens a region after ``header``. The caller closes it, with ``line("}")`` or another region's header."""
        self.raw(f"{join(results)} = {header} {{" if results else f"{header} {{")
        self._depth += 1
        self._shared = self._shared.new_child()
        yield
        self._shared = self._shared.parents
        self._depth -= 1

    def body(self, block: ir.Block, terminator: str = "scf.yield") -> None:
        """The ops of a block whose arguments are bound."""
        self.lower(block.ops[:-1])
        self.line(f"{terminator} {typed(self.refs(block.terminator.operands))}".rstrip())

    def declare(self, declaration: str) -> None:
        """Adds a line to the module, once."""
        self._declarations[declaration] = None

    def constant(self, number: int | float, type: ir.ScalarType) -> Ref:
        return self.shared(f"arith.constant {literal(number, type)}", type)

    def index(self, value: ir.Value | Mixed) -> Ref:
        """An integer as an SSA value of type ``index``."""
        entry = self.mixed(value) if isinstance(value, ir.Value) else value
        return self.shared(f"arith.constant {entry} : index", "index") if isinstance(entry, int) else entry

    def mixed(self, value: ir.Value) -> Mixed:
        """An integer as an entry of a list of offsets, sizes or strides."""
        constant = ir.constant_of(value)
        return int(constant) if constant is not None else self.shared(self._index_cast(value), "index")

    def bind_index(self, value: ir.Value, index: Ref) -> None:
        """Defines an integer by its ``index`` form."""
        self._refs[value] = self.value(f"arith.index_cast {index} : index to {value.type}", value.type)
        self._shared[self._index_cast(value)] = index

    def empty(self, type: ir.Type | str) -> Ref:
        return self.value(f"tensor.empty() : {type}", type)

    def filled(self, scalar: Ref, type: ir.Type | str) -> Ref:
        return self.value(f"linalg.fill ins({typed([scalar])}) outs({typed([self.empty(type)])}) -> {type}", type)

    def _index_cast(self, value: ir.Value) -> str:
        return f"arith.index_cast {self[value]} : {value.type} to index"

    def _location_text(self, location: Location | None) -> str:
        if location is None:
            return "unknown"
        text = f"{quoted(location.file)}:{location.line}:{location.column}"
        if location.caller:
            text = f"callsite({text} at {self._location_text(location.caller)})"
        return self._locations.setdefault(text, f"#loc{len(self._locations)}")
