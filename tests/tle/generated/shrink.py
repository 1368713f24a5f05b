"""Cutting a failing kernel down."""

import ast
import time
import warnings
from dataclasses import replace

from .model import expected_outputs
from .tiles import Invalid


def shrink(case, still_fails, seconds):
    """A smaller valid kernel for which ``still_fails`` holds, found by trying one cut at a time."""
    deadline = time.monotonic() + seconds
    tree = ast.parse(case.source)

    def current():
        return replace(case, source=ast.unparse(tree) + "\n")

    def acceptable():
        if time.monotonic() > deadline:
            return False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", SyntaxWarning)
                expected_outputs(current())
        except Invalid:
            return False
        return still_fails(current())

    size = None
    while size != (size := len(current().source)):
        _cut_statements(tree.body, acceptable)
        _cut_expressions(tree, acceptable)
    kernel = tree.body[-1]
    used = {node.id for node in ast.walk(kernel) if isinstance(node, ast.Name)}
    kernel.args.args = [parameter for parameter in kernel.args.args if parameter.arg in used]
    return current()


def _cut_statements(statements, acceptable):
    """Drops each statement, the last first, or else puts its body in its place."""
    for position in reversed(range(len(statements))):
        original, statement = list(statements), statements[position]
        bodies = [body for name in ("body", "orelse") if (body := getattr(statement, name, None))]
        is_function = isinstance(statement, ast.FunctionDef)
        if is_function and statement.name == "kernel":
            replacements = []
        else:
            replacements = [[], *([] if is_function else bodies)]
        for replacement in replacements:
            statements[position : position + 1] = replacement
            if acceptable():
                break
            statements[:] = original
        else:
            for body in bodies:
                _cut_statements(body, acceptable)


def _cut_expressions(node, acceptable):
    """Replaces each expression with one of its operands, and drops keyword arguments."""
    for field, child in ast.iter_fields(node):
        children = child if isinstance(child, list) else [child]
        for position, original in enumerate(children):
            if not isinstance(original, ast.AST):
                continue
            for candidate in [*_operands(original), original]:
                children[position] = candidate
                setattr(node, field, children if isinstance(child, list) else candidate)
                if candidate is original or acceptable():
                    break
            _cut_expressions(children[position], acceptable)
    for keyword in list(getattr(node, "keywords", [])):
        node.keywords.remove(keyword)
        if not acceptable():
            node.keywords.append(keyword)


def _operands(node):
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if isinstance(node, ast.UnaryOp):
        return [node.operand]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return [node.func.value] if node.func.attr == "to" else node.args
    return []
