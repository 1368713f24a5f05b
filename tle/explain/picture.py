"""The picture of one memory: addresses upward, the program from left to right, and a box for each buffer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tle.explain import wording
from tle.explain.markup import Content, Markup, tag
from tle.explain.model import BufferEntry

_LEFT, _TOP, _WIDTH, _HEIGHT, _BOTTOM = 68, 12, 440, 170, 36
_TEXT_HEIGHT, _LETTER_WIDTH = 12, 7
_COLOURS, _MAX_TICKS = 6, 16


class _Box(NamedTuple):
    """One copy of a buffer."""

    buffer: BufferEntry
    colour: int
    address: int
    first: int
    last: int

    @property
    def top(self) -> int:
        return self.address + self.buffer.bytes


def _boxes(buffers: Sequence[BufferEntry], steps: int) -> list[_Box]:
    """A copy without an address goes to the lowest one that is free while it lives."""
    boxes: list[_Box] = []
    unplaced: list[_Box] = []
    for index, buffer in enumerate(buffers):
        box = _Box(buffer, index % _COLOURS, 0, *(buffer.lifetime or (0, steps - 1)))
        boxes += [box._replace(address=address) for address in buffer.addresses]
        unplaced += [box] * (buffer.copies - len(buffer.addresses))
    for box in unplaced:
        for other in sorted(boxes, key=lambda other: other.address):
            together = other.first <= box.last and box.first <= other.last
            if together and other.address < box.top and box.address < other.top:
                box = box._replace(address=other.top)
        boxes.append(box)
    return boxes


class _Plot(NamedTuple):
    """The scales: ``top`` is the highest address shown."""

    top: int
    steps: int

    def x(self, step: float) -> float:
        return round(_LEFT + _WIDTH * step / self.steps, 1)

    def y(self, address: float) -> float:
        return round(_TOP + _HEIGHT * (1 - address / self.top), 1)

    def box(self, box: _Box) -> Iterator[Markup]:
        buffer, left = box.buffer, self.x(box.first)
        width, height = round(self.x(box.last + 1) - left, 1), max(2.0, round(_HEIGHT * buffer.bytes / self.top, 1))
        label = f"{buffer.name}, {wording.size(buffer.bytes)}"
        style = f"rect.colour{box.colour}" + ("" if buffer.lifetime else ".untimed")
        yield tag(
            style, tag("title", label), x=left, y=round(self.y(box.address) - height, 1), width=width, height=height
        )
        fitting = [text for text in (label, buffer.name) if len(text) * _LETTER_WIDTH < width]
        if fitting and height >= _TEXT_HEIGHT:
            yield tag("text.label", fitting[0], x=left + 4, y=self.y(box.address + buffer.bytes / 2) + 4)


def draw_memory(space: str, buffers: Sequence[BufferEntry], capacity: int | None, steps: Sequence[int]) -> Markup:
    # A result that is computed in place shares its operand's address, and shows only if it is drawn over it.
    boxes = sorted(_boxes(buffers, len(steps)), key=lambda box: (box.first, -box.last, -box.top))
    used = max(box.top for box in boxes)
    # A nearly empty memory is drawn enlarged, or its buffers would be hairlines.
    plot = _Plot(max(used, capacity) if capacity and used * 4 > capacity else used, len(steps))
    ticks = list(enumerate(steps))[:: math.ceil(len(steps) / _MAX_TICKS)]
    parts: list[Content] = [
        tag("rect.plot", x=_LEFT, y=_TOP, width=_WIDTH, height=_HEIGHT),
        map(plot.box, boxes),
        [tag("text.address", wording.size(at), x=_LEFT - 6, y=plot.y(at) + 4) for at in (0, plot.top // 2, plot.top)],
        [tag("text.step", str(line), x=plot.x(index + 0.5), y=plot.y(0) + 15) for index, line in ticks],
        tag("text.step", "kernel line, in program order", x=_LEFT + _WIDTH / 2, y=plot.y(0) + 31),
    ]
    if capacity and capacity <= plot.top:
        parts.append(tag("line.limit", x1=_LEFT, x2=_LEFT + _WIDTH, y1=plot.y(capacity), y2=plot.y(capacity)))
    view = f"0 0 {_LEFT + _WIDTH + 8} {_TOP + _HEIGHT + _BOTTOM}"
    picture = tag("svg", parts, viewBox=view, role="img", aria_label=f"Lifetimes of the buffers in {space}, by address")
    return tag("figure", picture, tag("figcaption", tag("b", space), " ", _caption(buffers)))


def _caption(buffers: Sequence[BufferEntry]) -> str:
    if all(len(buffer.addresses) == buffer.copies for buffer in buffers):
        return "at the compiler's addresses"
    return "packed for this picture where the compiler gives no address"
