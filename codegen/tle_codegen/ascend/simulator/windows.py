"""Speeds up the loops in which the scalar unit visits a buffer element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from tle_codegen.mlir_text import Op

from .memory import Memref
from .ordering import Log


class Window:
    """A buffer with which no other pipe can race, so that an access only has to stay inside it and be logged."""

    def __init__(self, view: Memref, log: Log, op: Op) -> None:
        self.buffer, self._element, self._log, self._op = view.buffer, view.element, log, op
        self._size = size = view.element.storage.itemsize
        self._first = -((self.buffer.base - self.buffer.start) // size)
        self._start = self.buffer.base + self._first * size
        self._count = max((self.buffer.end - self._start) // size, 0)
        self._items: np.ndarray = self.buffer.memory[self._start :][: self._count * size].view(view.element.storage)

    def load(self, offset: int) -> Any:
        """The scalar at this offset from the buffer's base, or None if that is outside."""
        if not 0 <= (index := offset - self._first) < self._count:
            return None
        address = self._start + index * self._size
        self._log.add((address, address + self._size), None, self._op)
        return self._element.get(self._items, index)

    def store(self, offset: int, value: Any) -> bool:
        """Returns whether the offset is inside."""
        if not 0 <= (index := offset - self._first) < self._count:
            return False
        address = self._start + index * self._size
        self._log.add((address, address + self._size), None, self._op)
        self._element.put(self._items, index, value)
        return True
