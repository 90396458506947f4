"""An int8 GEMM with zero points. Each step multiplies four pairs of bytes."""

import numpy as np
from cgla.drivers import open_device
from cgla.drivers.kernels import Array, Words, axes, dot, empty, kernel, total


@kernel
def int8_gemm(a: Words, b: Words, k: int, a_zero: int, b_zero: int) -> Array:
    """`(a - a_zero) @ (b - b_zero).T`, for rows of `k` bytes. All are signed bytes.

    The zero points come out of the sum over k, so each row needs only one more sum of its own.
    """
    i, j, word = axes(len(a), len(b), a.shape[1])
    a_terms, b_terms = empty(len(a), np.int32), empty(len(b), np.int32)
    b_terms[j] = total(dot([b[j, word]], [a_zero % 256 * 0x01010101]), word)
    a_terms[i] = total(dot([a[i, word]], [b_zero % 256 * 0x01010101]), word)
    y, product = empty((len(a), len(b)), np.int32), total(dot([a[i, word]], [b[j, word]]), word)
    y[i, j] = product - a_terms[i] - b_terms[j] + k * a_zero * b_zero
    return y


if __name__ == "__main__":
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 256, 512), np.int8)
    with open_device() as device:
        y = device.run(int8_gemm, a, b, 512, 3, -7)
        print(y[0, :3], "in", device.counters.cycles, "clocks")
