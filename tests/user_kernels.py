"""A user's program: every kind of node, a gather, a scatter, fusion and an unaligned view."""

import numpy as np
from cgla.drivers.kernels import (
    Array,
    Recurrence,
    Stream,
    axes,
    empty,
    kernel,
    library,
    scan,
    total,
)


@kernel
def saxpy(x: Stream, y: Stream, a):
    return a * x + y


@kernel
def blur(x: Array):
    row, column = axes(x.shape[0] - 2, x.shape[1] - 2)
    y = empty((row.size, column.size))
    y[row, column] = sum(x[row + a, column + b] for a in range(3) for b in range(3)) / 9
    return y


@kernel
def smooth(x: Stream):
    state = Recurrence(0.0)
    state.update(updated := 0.5 * state + x)
    return total(updated), scan(lambda a, b: a + b, 0.0, x)


def work(device, rows=24):
    """One ring."""
    rng = np.random.default_rng(0)
    x = device.tensor(rng.normal(size=(rows, 64)).astype(np.float32), may_stream=True)
    w = device.upload(rng.normal(size=(64, 64)).astype(np.float16), "f16")
    order = device.tensor(np.array([3, 1, 20], np.int32), may_stream=True)
    h = library.gelu(device, device.run(saxpy, device.matmul(w, x), x, 2.0))
    h[order] = x[order]
    return [np.asarray(each) for each in device.run(smooth, device.run(blur, h[:, 1:]))]


def attend(device, on_tensors):
    """The library chooses its kernels by the lane's size."""
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 300, 64)).astype(np.float32)
    q, mask = q[:, :4], np.broadcast_to(np.tri(4, 300, 200, dtype=bool), (2, 4, 300))
    if not on_tensors:
        return library.attention(device, q, k, v, mask=mask, scale=np.float32(0.2))
    q, k, v = (library.relu(device, device.tensor(each)) for each in (q, k, v))
    return np.asarray(library.silu(device, library.attention(device, q, k, v, mask=mask)))
