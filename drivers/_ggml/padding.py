"""Rounds up the length of masked attention, so that a cache that grows keeps its plan.

Whisper's is one longer at each token. The keys that this adds are the cache's next, and the mask,
which the host pads, hides them.
"""

import numpy as np

_SHORTEST, _STEP = 32, 256  # Lengths are powers of two up to the step, and then its multiples.
_KEYS, _ROW = 2, 3  # Dimensions.


def padded(table: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """The table to plan, and the masks in it that are longer than the program's own."""
    fused = np.flatnonzero(table["op"] == b"FLASH_ATTN_EXT")
    plain = np.flatnonzero(table["op"] == b"SOFT_MAX")
    masks = np.concatenate([table["sources"][fused, 3], table["sources"][plain, 1]])
    found = []
    for mask in sorted(set(masks.tolist()) - {-1}):
        length = int(table["shape"][mask, _ROW])
        wanted = min(max(1 << (length - 1).bit_length(), _SHORTEST), length + -length % _STEP)
        if wanted > length and (longer := _lengthened(table, places, mask, wanted)):
            table, given = longer
            found.append(given)
    return table, found


def _lengthened(
    table: np.ndarray, places: np.ndarray, mask: int, length: int
) -> tuple[np.ndarray, int] | None:
    """None unless all that has the length is a cache's view, or is seen only by this attention."""
    ops, roots = table["op"], table["root"]
    sources = np.where((ops != b"")[:, None], table["sources"], -1)

    def users(number: int) -> list[int]:
        return np.flatnonzero((sources == number).any(axis=1)).tolist()

    given = int(sources[mask, 0]) if ops[mask] == b"CPY" else mask
    rows, views, inside = {given, mask}, dict[int, int](), {mask}  # Views have their dimensions.
    for user in users(mask):
        first, second, third = sources[user, :3].tolist()
        if ops[user] == b"FLASH_ATTN_EXT" and sources[user, 3] == mask:
            views |= {second: _KEYS, third: _KEYS}
            inside.add(user)
        elif ops[user] == b"SOFT_MAX" and ops[first] == b"MUL_MAT" and second == mask:
            products = [n for n in users(user) if ops[n] == b"MUL_MAT" and sources[n, 1] == user]
            rows |= {first, user}
            views |= {sources[first, 0]: _KEYS} | {sources[n, 0]: _ROW for n in products}
            inside |= {first, user, *products}
    is_changed = np.zeros(len(table) + 1, bool)  # The last stands for no source.
    is_changed[[*rows, *views]] = True
    dense, caches = list(rows), roots[list(views)]
    if (
        ops[given]
        or not table["is_scratch"][given]
        or table["type"][given] not in (b"f32", b"f16")
        or not inside.issuperset(np.flatnonzero(is_changed[sources].any(axis=1)).tolist())
        or set(np.flatnonzero(is_changed[roots]).tolist()) != rows
        or table["is_kept"][dense].any()
        or table["bytes"][given] != table["row_bytes"][given] * table["shape"][given, :_ROW].prod()
        or table["is_scratch"][caches].any()
        or (ops[caches] != b"").any()
    ):
        return None

    table = table.copy()
    shapes, strides, sizes, row_bytes = (
        table[n] for n in ("shape", "strides", "bytes", "row_bytes")
    )
    own = int(shapes[mask, _ROW])
    for view, dimension in views.items():
        root = roots[view]
        stride = strides[view, dimension]
        sizes[view] += (length - own) * stride
        if places[view] + sizes[view] > places[root] + sizes[root]:
            return None
        shapes[view, dimension] = length
        row_bytes[view] = length * stride if dimension == _ROW else row_bytes[view]
    for number in dense:
        item, shapes[number, _ROW] = row_bytes[number] // own, length
        spans = item * np.cumprod(shapes[number, ::-1])[::-1]
        strides[number] = spans // shapes[number]
        strides[number, :2] *= shapes[number, :2] > 1
        sizes[number], row_bytes[number] = spans[0], spans[_ROW]
    return table, given
