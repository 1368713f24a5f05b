"""HTML that is safe by construction: only :class:`Markup` is left unescaped."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias

Content: TypeAlias = "str | Iterable[Content] | None"


class Markup(str):
    """Finished HTML."""


def _escaped(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(content)
    return "".join(map(_escaped, content or ()))


def tag(name: str, /, *children: Content, **attributes: object) -> Markup:
    """``tag("p.hint", text, aria_label=...)``: classes follow dots, and ``_`` in an attribute's name is ``-``."""
    element, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(f' {key.replace("_", "-")}="{html.escape(str(value))}"' for key, value in attributes.items())
    return Markup(f"<{element}{pairs}>{_escaped(children)}</{element}>")
