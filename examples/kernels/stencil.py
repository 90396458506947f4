"""A 3x3 stencil. Sums of axes make the window, and what lies outside the image reads as zero."""

import numpy as np
from cgla.drivers import open_device
from cgla.drivers.kernels import Array, axes, empty, kernel

BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16


@kernel
def stencil(image: Array, taps: np.ndarray) -> Array:
    row, column = axes(*image.shape)
    terms = [image[row + i - 1, column + j - 1] * taps[i, j] for i, j in np.ndindex(3, 3)]
    result = empty(image.shape)
    result[row, column] = sum(terms[1:], terms[0])
    return result


if __name__ == "__main__":
    with open_device() as device:
        print(device.run(stencil, np.eye(5) * 16, BLUR))
