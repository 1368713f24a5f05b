"""Tokens of MLIR text. What counts as a token depends on the context (`4x8xf32`), so the parser asks for each."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

IDENTIFIER = re.compile(r"[A-Za-z_][\w.$]*")
INTEGER = re.compile(r"-?\d+")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_SPACE = re.compile(r"(?:\s+|//[^\n]*)*")
# Arrows and comparisons come first because their angle brackets open and close nothing.
_BRACKET = re.compile(rf"->|>=|<=|{_STRING.pattern}|[<>]")


class ParseError(ValueError):
    """The text is not MLIR in generic form."""


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 16)]) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)


class Scanner:
    """A cursor that always rests on the first character of a token."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space is not None
        self.position = space.end()

    def error(self, message: str) -> ParseError:
        line = self.text.count("\n", 0, self.position) + 1
        return ParseError(f"line {line}: {message}, at {self.text[self.position : self.position + 40]!r}")

    def at_end(self) -> bool:
        return self.position == len(self.text)

    def at(self, token: str) -> bool:
        return self.text.startswith(token, self.position)

    def accept(self, token: str) -> bool:
        found = self.text.startswith(token, self.position)
        if found:
            self.move_to(self.position + len(token))
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(f"expected {token!r}")

    def accept_pattern(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self.text, self.position)
        if match is None:
            return None
        self.move_to(match.end())
        return match[0]

    def expect_pattern(self, pattern: re.Pattern[str], what: str) -> str:
        token = self.accept_pattern(pattern)
        if token is None:
            raise self.error(f"expected {what}")
        return token

    def integer(self) -> int:
        return int(self.expect_pattern(INTEGER, "an integer"))

    def string(self) -> str:
        content = self.expect_pattern(_STRING, "a string")[1:-1]
        if "\\" not in content:
            return content
        return _ESCAPE.sub(_unescape, content.encode()).decode(errors="replace")

    def name(self) -> str:
        return self.string() if self.at('"') else self.expect_pattern(IDENTIFIER, "a name")

    def separated(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        self.expect(opening)
        items: list[T] = []
        while not self.accept(closing):
            if items:
                self.expect(",")
            items.append(item())
        return items

    def end_of_brackets(self) -> int:
        """The position after the `>` that closes the next `<`."""
        depth = 0
        for match in _BRACKET.finditer(self.text, self.position):
            if match[0] == "<":
                depth += 1
            elif match[0] == ">":
                depth -= 1
                if depth == 0:
                    return match.end()
        raise self.error("'<' is never closed")

    def bracketed_text(self) -> str:
        start, end = self.position, self.end_of_brackets()
        self.move_to(end)
        return self.text[start + 1 : end - 1]
