"""Small integers packed into 32-bit elements with no gaps. The host packs, and a kernel unpacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import Value


class Space(NamedTuple):
    """`bits` bits of an element, from bit `start`."""

    element: int
    start: int
    bits: int


class BitFields:
    """`count` fields of `bits` bits in `spaces`. With `per_byte`, each byte holds such a set.

    Fields lie whole where they can, since each piece costs a kernel a shift and a mask.
    """

    def __init__(self, spaces: Sequence[Space], *, count: int, bits: int, per_byte: bool) -> None:
        self._repeat = 0x01010101 if per_byte else 1
        fields: list[list[Space]] = []
        scraps = []
        for element, start, room in spaces:
            whole = room // bits * bits
            fields += ([Space(element, start + at, bits)] for at in range(0, whole, bits))
            scraps += [Space(element, start + whole, room - whole)] if room > whole else []
        while len(fields) < count:
            fields.append([])
            while missing := bits - sum(piece.bits for piece in fields[-1]):
                element, start, room = scraps.pop(0)
                fields[-1].append(Space(element, start, min(room, missing)))
                if room > missing:
                    scraps.insert(0, Space(element, start + missing, room - missing))
        self._fields = fields[:count]

    def pack(self, values: np.ndarray, elements: np.ndarray) -> None:
        """Add `uint32[..., count]` to `uint32[..., elements]`."""
        for index, pieces in enumerate(self._fields):
            done = 0
            for element, start, bits in pieces:
                piece = values[..., index] >> done & (2**bits - 1) * self._repeat
                elements[..., element] |= piece << start
                done += bits

    def unpack(self, elements: Sequence[Value], bias: int = 0) -> list[Value]:
        """Each field, plus `bias`."""
        values = []
        for pieces in self._fields:
            value, done = bias * self._repeat, 0
            for element, start, bits in pieces:
                shifted = elements[element] >> start - done if start > done else elements[element]
                piece = shifted & (2**bits - 1 << done) * self._repeat
                value = piece if isinstance(value, int) and value == 0 else piece + value
                done += bits
            values.append(value)
        return values
