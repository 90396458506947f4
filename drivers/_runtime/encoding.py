"""The ISA's layouts as integers. Amaranth's own constants are a hundred times too slow for this."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from amaranth.lib import data


def pack(layout: Any, values: Mapping[str, Any] | Iterable[Any]) -> int:
    """`values` mirrors the layout: a dict for a struct and a sequence for an array."""
    fields, bits = _fields(layout), 0
    for key, value in values.items() if isinstance(values, Mapping) else enumerate(values):
        offset, width, shape = fields[key]
        if not isinstance(value, int):
            value = pack(shape, value)
        elif value >> width:
            raise OverflowError(f"{value} does not fit the {width} bits of the field {key!r}")
        bits |= value << offset
    return bits


def unpack(layout: Any, bits: int) -> dict[str, int]:
    fields = _fields(layout).items()
    return {key: bits >> offset & (1 << width) - 1 for key, (offset, width, _) in fields}


def unpack_all(words: np.ndarray, layout: Any, *path: str | int) -> np.ndarray:
    """`int64`: one field, of at most 32 bits, of each row of `uint32` words."""
    offset = width = 0
    for key in path:
        own, width, layout = _fields(layout)[key]
        offset += own
    column, shift = divmod(offset, 32)
    low, high = (words[:, n % words.shape[1]].astype(np.int64) for n in (column, column + 1))
    return (low | high << 32) >> shift & (1 << width) - 1


def as_bytes(values: Iterable[int], size: int) -> np.ndarray:
    """`uint8`: each value in `size` bytes, least significant first."""
    return np.frombuffer(b"".join(value.to_bytes(size, "little") for value in values), np.uint8)


_FIELDS: dict[int, tuple[Any, dict[Any, tuple[int, int, Any]]]] = {}


def _fields(layout: Any) -> dict[Any, tuple[int, int, Any]]:
    # Layouts cannot be hashed. The entry holds its layout, so the id stays its own.
    if id(layout) not in _FIELDS:
        members = data.Layout.cast(layout)
        _FIELDS[id(layout)] = layout, {key: (f.offset, f.width, f.shape) for key, f in members}
    return _FIELDS[id(layout)][1]
