"""Levenshtein's distance. A `loop()` takes one word's letters, and recurrences the other's."""

import numpy as np
from cgla.drivers import open_device
from cgla.drivers.kernels import Array, Recurrence, axes, empty, kernel, loop, minimum, position


@kernel
def edit_distance(a: Array, b: Array) -> Array:
    """Between each row of `a` and the same row of `b`. One row of the table stays in the LMM."""
    pair, j = axes(*b.shape)
    table, distances = empty(b.shape, np.int32), empty(len(b), np.int32)
    table[pair, j] = position(j + 1)
    for i in loop(a.shape[1]):
        left, diagonal = Recurrence(position(i + 1), j), Recurrence(position(i), j)
        above = diagonal.update(table[pair, j])
        replaced = diagonal + (a[pair, i] != b[pair, j])
        table[pair, j] = left.update(minimum(minimum(above, left) + 1, replaced))
    distances[pair] = table[pair, -1]
    return distances


if __name__ == "__main__":
    a, b = np.array([list(b"kitten"), list(b"sunday")]), np.array([list(b"sitting")] * 2)
    with open_device() as device:
        print(device.run(edit_distance, a, b))
