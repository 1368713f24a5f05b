"""Packing the parts of a storage that a launch touches, so that what is kept about them does not grow with the rest."""

from __future__ import annotations

import numpy as np

from tle_codegen.check.races import Cells, as_vector

_PAGE_BYTES = 1024


class Pages:
    """Gives each page of a storage the next free place when it is first touched."""

    def __init__(self) -> None:
        self._places: dict[int, int] = {}

    @property
    def bytes(self) -> int:
        return len(self._places) * _PAGE_BYTES

    def pack(self, index: Cells, element_size: int) -> Cells:
        """Where some elements of the storage lie among those of the touched pages."""
        places, length = self._places, _PAGE_BYTES // element_size
        if isinstance(index, slice):
            pages = range(index.start // length, (index.stop - 1) // length + 1)
            shift, *others = {(places.setdefault(page, len(places)) - page) * length for page in pages}
            if not others:
                return slice(index.start + shift, index.stop + shift)
        index = as_vector(index)
        page_of = index >> (length.bit_length() - 1)
        bounds = np.concatenate([[0], (page_of[1:] != page_of[:-1]).nonzero()[0] + 1, [index.size]])
        shifts = [(places.setdefault(page, len(places)) - page) * length for page in page_of[bounds[:-1]].tolist()]
        return index + np.repeat(shifts, bounds[1:] - bounds[:-1])

    def unpack(self, byte: int) -> int:
        """The offset in the storage of a packed byte."""
        place, offset = divmod(byte, _PAGE_BYTES)
        return list(self._places)[place] * _PAGE_BYTES + offset
