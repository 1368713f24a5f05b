"""``# @hint:`` comments."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from functools import lru_cache
from typing import Any

_MARKER = re.compile(r"#\s*@\s*hint\s*[:\N{FULLWIDTH COLON}]([^#]*)")
_ENTRY = re.compile(r"([\w.-]+)(?:\s*=\s*(\[[^\]]*\]|\([^)]*\)|[^\s,]+))?")


def parse_hints(text: str) -> dict[str, Any]:
    """Reads ``name, other=2``. A bare name has the value ``True``."""
    return {name: _literal(value) if value else True for name, value in _ENTRY.findall(text)}


def _literal(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return tuple(value) if isinstance(value, list) else value


@lru_cache(maxsize=1024)
def comment_hints(source: str) -> dict[int, dict[str, Any]]:
    """The hints of each line of a function's source that has some."""
    if "hint" not in source:
        return {}
    comments = (
        token for token in tokenize.generate_tokens(io.StringIO(source).readline) if token.type == tokenize.COMMENT
    )
    return {token.start[0]: parse_hints(match[1]) for token in comments if (match := _marker_in(token))}


def _marker_in(comment: tokenize.TokenInfo) -> re.Match[str] | None:
    """After code, a hint may follow another comment. On a line of its own, that is code which was commented out."""
    follows_code = comment.line[: comment.start[1]].strip()
    return _MARKER.search(comment.string) if follows_code else _MARKER.match(comment.string)


def own_lines(statement: ast.stmt) -> range:
    """The lines of a simple statement, or of the header of a compound one."""
    body = getattr(statement, "body", None)
    if not body:
        return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
    header = [child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.stmt)]
    ends = [getattr(node, "end_lineno", 0) for child in header for node in ast.walk(child)]
    return range(statement.lineno, max([statement.lineno, *ends]) + 1)
