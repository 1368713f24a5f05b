"""The AST code generator: Triton's, with our statements, hints, locations and errors."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITFunction

from tle_codegen.compat.generator import StockGenerator
from tle_codegen.compat.jit import InterpretedFunction, definition_of, interpreter_error
from tle_codegen.compat.language import aggregate_members, as_kernel_value, flatten, is_kernel_value, unflatten, unwrap
from tle_codegen.errors import CompileError, warn
from tle_codegen.frontend.builder import TritonBuilder
from tle_codegen.frontend.comments import comment_hints, own_lines
from tle_codegen.frontend.failures import TOO_DEEP, translate
from tle_codegen.frontend.pending_ir import PendingOp
from tle_codegen.frontend.reads import Reads
from tle_codegen.frontend.semantic import Semantic
from tle_codegen.frontend.sorting import call_network, is_network
from tle_codegen.frontend.statements import BlockStatement, LoopIterator
from tle_codegen.frontend.substitutes import substitute
from tle_codegen.hints import Hint
from tle_codegen.location import Location

#: Code from these packages is reported at the line that calls it.
_LIBRARIES = ("triton.", "tle.dsa.", "tle.gpu.", "tle_codegen.frontend.")
_MAX_CALL_DEPTH = 32
#: Nodes that apply Python's operators or conversions to their children.
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.JoinedStr, ast.For)


@dataclass
class Compilation:
    """What the generators of a kernel and its helpers share."""

    reads: Reads
    #: The functions being visited, outermost first, and where each was called.
    calls: list[tuple[JITFunction, Location | None]] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    #: The helpers and their arguments. Their addresses are part of mangled names, so they must stay alive.
    arguments: list[object] = field(default_factory=list)
    #: How many run-time branches lie around the code being visited.
    branches: int = 0
    has_pipes: bool = False
    closes_pipes: bool = False
    #: The size of the clusters that the kernel runs in, if any.
    cluster_size: int = 0

    def new_builder(self) -> TritonBuilder:
        return TritonBuilder()


class _Evaluated(ast.expr):
    """An expression whose value is already known."""

    _fields = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


def _compares_identity(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops)


class Generator(StockGenerator):
    builder: TritonBuilder
    context: Compilation
    cur_node: ast.AST | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.semantic = Semantic(self.builder)
        self.semantic.generator = self
        self.semantic.ignores_promise = self._ignores_promise
        is_library = (self.jit_fn.__module__ or "").startswith(_LIBRARIES) and not self.is_kernel
        self.definition = None if is_library else definition_of(self.jit_fn)
        self.comments = comment_hints(self.jit_fn.src)
        #: The values of the children of the node being visited, so far.
        self.parts: list[Any] = []
        if self.definition:
            self.context.reads.attribute(self.jit_fn, "_src")
            for parameter in self.jit_fn.signature.parameters.values():
                self.context.reads.contents(parameter.default)

    # Locations and errors

    def locate(self, line: int, column: int = 0) -> Location | None:
        start = self.definition
        return start and Location(start.file, start.line + line - 1, start.column + column, start.function)

    @property
    def here(self) -> Location | None:
        """The node being visited, with the calls that led to it."""
        caller = self.context.calls[-1][1] if self.context.calls else None
        return self.builder.location.called_from(caller) if self.builder.location else caller

    def visit(self, node: ast.AST | None) -> Any:
        if node is None:
            return None
        outer_node, outer_location, outer_parts = self.cur_node, self.builder.location, self.parts
        self.cur_node, self.parts = node, []
        if isinstance(node, ast.stmt | ast.expr) and hasattr(node, "lineno"):
            self.builder.location = self.locate(node.lineno, node.col_offset)
        try:
            if self.comments and isinstance(node, ast.stmt) and not hasattr(node, "body"):
                with self.advised(self._commented(node)):
                    return ast.NodeVisitor.visit(self, node)
            value = ast.NodeVisitor.visit(self, node)
            self._record_reads(node, self.parts)
            if not isinstance(node, ast.stmt):
                outer_parts.append(value)
            return value
        except CompileError as error:
            error.location = error.location or self.here
            raise
        except Exception as error:
            translated = translate(error, node, self.parts, self.gscope, self.here)
            raise translated from translated.__cause__
        finally:
            self.cur_node, self.builder.location, self.parts = outer_node, outer_location, outer_parts

    # What the kernel reads from Python

    def _record_reads(self, node: ast.AST, parts: list[Any]) -> None:
        reads = self.context.reads
        if isinstance(node, ast.Name):
            is_outer = isinstance(node.ctx, ast.Load) and node.id not in self.lscope
            if is_outer and self.definition and not self.visiting_arg_default_value:  # Python has bound the defaults
                reads.variable(self.jit_fn.fn, node.id)
        elif isinstance(node, ast.Attribute):
            owner = parts[0].value if isinstance(parts[0], tl.constexpr) else parts[0]
            if aggregate_members(owner) is not None and not isinstance(owner, type):
                reads.attribute(type(owner), node.attr)
            elif (
                self.definition
                if isinstance(owner, ModuleType)
                else not (is_kernel_value(owner) or isinstance(owner, tl.dtype))
            ):
                reads.attribute(owner, node.attr)
        elif isinstance(node, ast.Subscript) and not is_kernel_value(parts[0]):
            reads.call(operator.getitem, parts, {})
        elif isinstance(node, ast.Call) and (parts[0] is len or parts[0] is int):  # Triton evaluates these itself
            reads.call(parts[0], parts[1:], {})
        elif isinstance(node, _OPERATIONS) and not _compares_identity(node):
            reads.operand(parts)

    # Hints

    def new_hints(self, hints: Mapping[str, Any]) -> tuple[Hint, ...]:
        location = self.here and replace(self.here, caller=None)
        made = tuple(Hint(name, value, location) for name, value in hints.items())
        self.context.hints += made
        return made

    @contextmanager
    def advised(self, hints: Mapping[str, Any]) -> Iterator[None]:
        """Offers hints to every op emitted meanwhile."""
        outer = self.builder.advice
        self.builder.advice = outer + self.new_hints(hints)
        try:
            yield
        finally:
            self.builder.advice = outer

    def _commented(self, statement: ast.stmt) -> dict[str, Any]:
        lines = own_lines(statement) if hasattr(statement, "lineno") else ()
        return {name: value for line in lines for name, value in self.comments.get(line, {}).items()}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> None:
        if self.comments:
            hintable = [child for child in ast.walk(node) if isinstance(child, ast.stmt)]
            hintable = [child for child in hintable if isinstance(child, ast.For) or not hasattr(child, "body")]
            for line in self.comments.keys() - {line for child in hintable for line in own_lines(child)}:
                warn("this hint has no effect: it must share a line with a statement or a `for`", self.locate(line))
        super().visit_FunctionDef(node)

    # Values and calls

    def set_value(self, name: str, value: Any) -> None:
        super().set_value(name, value)
        if self.definition and is_kernel_value(value) and not isinstance(value, tl.tuple):
            for handle in flatten([value]):
                if handle is not None:
                    handle.name = handle.name or name

    def visit__Evaluated(self, node: _Evaluated) -> Any:
        return node.value

    def call_Function(self, node: ast.AST, function: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(function, type) and issubclass(function, LoopIterator | BlockStatement):
            statement = "for" if issubclass(function, LoopIterator) else "with"
            raise TypeError(f"`{function.__name__}(...)` can only stand in a `{statement}` statement")
        if isinstance(function, InterpretedFunction):
            raise interpreter_error(function, "be called by a kernel that TLE compiles")
        function = substitute(function, args, keywords)
        result = super().call_Function(node, function, list(args), keywords)
        if not isinstance(getattr(function, "__func__", function), JITFunction):
            self.context.reads.call(function, args, keywords)
        return result

    def call_JitFunction(self, function: JITFunction, *args: Any, **kwargs: Any) -> Any:
        calls = self.context.calls
        if len(calls) == _MAX_CALL_DEPTH:
            message = f"calls can nest {_MAX_CALL_DEPTH} deep, and this one of `{function.__name__}` is deeper"
            raise CompileError(f"{message}; {TOO_DEEP}", self.here)
        self.context.arguments.append((function, args, kwargs))
        calls.append((function, self.here))
        try:
            if is_network(function):
                has_sort = self.builder.options.has_sort
                return call_network(self.builder, has_sort, self.call_stock_helper, function, *args)
            return self.call_stock_helper(function, *args, **kwargs)
        except KeyError as error:
            # Triton looks up the result type of a function that it is still visiting.
            if not any(isinstance(name, str) and self.module.has_function(name) for name in error.args):
                raise
            raise CompileError(
                f"`{function.__name__}` calls itself without a compile-time end; every call is inlined, so end the "
                "recursion with an `if` on a tl.constexpr argument, or write a loop"
            ) from None
        finally:
            calls.pop()

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        """Triton would look a dictionary's key up with its ``tl.constexpr`` around it, and not find it."""
        owner, index = self.visit(node.value), self.visit(node.slice)
        if isinstance(owner.value if isinstance(owner, tl.constexpr) else owner, dict):
            return as_kernel_value(unwrap(owner)[unwrap(index)])
        self.parts.clear()
        return super().visit_Subscript(ast.Subscript(_Evaluated(owner), _Evaluated(index), node.ctx))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        """Triton's can choose only between tensors."""
        condition = self.visit(node.test)
        if not isinstance(condition, tl.tensor):
            return super().visit_IfExp(ast.IfExp(_Evaluated(condition), node.body, node.orelse))
        builder = self.builder
        choice = self.semantic.cast(condition, tl.int1).handle
        outer, blocks, values = builder.get_insertion_point(), [], []
        for side in (node.body, node.orelse):
            blocks.append(builder.new_block())
            builder.set_insertion_point_to_end(blocks[-1])
            value = self.visit(side)
            value = self.semantic.to_tensor(value) if isinstance(unwrap(value), int | float) else value
            is_void = unwrap(value) is None or value.type == tl.void
            values.append([] if is_void else [value])
            builder.create_yield_op(flatten(values[-1]))
        builder.restore_insertion_point(outer)
        first, second = ([value.type for value in side] for side in values)
        if first != second:
            types = " and ".join(str(next(iter(side), None)) for side in (first, second))
            raise TypeError(f"Ternary expression with dynamic condition has inconsistent types {types}")
        op = builder.create_if_op([handle.type for handle in flatten(values[0])], choice, True)
        op.pending_regions = [block.region for block in blocks]
        return next(iter(unflatten(op.results, first)), None)

    # Statements

    def _instantiate(self, call: ast.expr, kind: type) -> Any:
        """Evaluates a call of a subclass of ``kind``; ``None`` for any other expression."""
        callee = unwrap(self.visit(call.func)) if isinstance(call, ast.Call) else None
        if not (isinstance(call, ast.Call) and isinstance(callee, type) and issubclass(callee, kind)):
            return None
        return callee(*map(self.visit, call.args), **dict(map(self.visit, call.keywords)))

    def visit_For(self, node: ast.For) -> None:
        if not isinstance(node.iter, ast.Call) or not isinstance(node.target, ast.Name):
            raise TypeError("a kernel's loops have the form `for name in range(...)`, or use another kind of range")
        hints = self._commented(node)
        iterator = self._instantiate(node.iter, LoopIterator)
        if iterator:
            hints |= iterator.hints
            stock_range = ast.Call(_Evaluated(tl.range), [_Evaluated(bound) for bound in iterator.bounds], [])
            node = ast.copy_location(ast.For(node.target, stock_range, node.body, node.orelse), node)
        advice = self.new_hints(hints)
        super().visit_For(node)
        loop = self.builder.block.ops[-1] if self.builder.block.ops else None
        if isinstance(loop, PendingOp) and loop.name == "scf.for" and loop.location == self.builder.location:
            loop.attrs |= iterator.attrs if iterator else {}
            if loop.attrs.get("pipeline") == 0:
                loop.attrs["pipeline"] = self.builder.options.default_stages
            loop.advice += advice

    def _ignores_promise(self, value: object) -> bool:
        """A promise about a parameter holds on every path, so one in a branch is ignored. Triton ignores them all."""
        return bool(self.context.branches) and value in self.fn.entry.args

    def visit_then_else_blocks(self, *arguments: Any) -> Any:
        self.context.branches += 1
        blocks = super().visit_then_else_blocks(*arguments)
        self.context.branches -= 1
        return blocks

    def visit_With(self, node: ast.With) -> None:
        first, *others = node.items
        if not isinstance(first.context_expr, ast.Call):
            raise TypeError("a kernel's `with` takes a call, such as `tle.scope(...)` or `dsa.hint(...)`")
        body: list[ast.stmt] = [ast.copy_location(ast.With(others, node.body), node)] if others else node.body
        statement = self._instantiate(first.context_expr, BlockStatement)
        if statement is None:
            super().visit_With(ast.copy_location(ast.With([first], body), node))
        elif first.optional_vars:
            raise TypeError(f"`with {type(statement).__name__}(...)` gives no value to name with `as`")
        else:
            statement.emit(self, body)

    @contextmanager
    def region_of(self, name: str, **attrs: Any) -> Iterator[None]:
        """Puts what is emitted meanwhile inside a new op, which yields the variables that were assigned."""
        builder = self.builder
        outer = builder.block
        block = builder.new_block()
        builder.set_insertion_point_to_end(block)
        yield
        inside = {result for op in block.ops for result in op.results}
        assigned = {
            variable: value
            for variable, value in self.lscope.items()
            if is_kernel_value(value) and inside.intersection(flatten([value]))
        }
        handles = flatten(assigned.values())
        builder.create_yield_op(handles)
        builder.set_insertion_point_to_end(outer)
        op = builder.op(name, [], [handle.type for handle in handles], **attrs)
        op.pending_regions = [block.region]
        for variable, value in zip(assigned, unflatten(op.results, [value.type for value in assigned.values()])):
            self.set_value(variable, value)
