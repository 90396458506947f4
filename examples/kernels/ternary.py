"""Weights of -1, 0 or 1 times a scale. A block of 32 is 8 bytes of 2-bit codes, and a float."""

import numpy as np
from cgla.drivers import open_device
from cgla.drivers.kernels import Value, WeightFormat, dot


def quantise(w: np.ndarray) -> np.ndarray:
    """Bits 2n and 2n + 1 of a word's four bytes hold its values 4n to 4n + 3, plus 1."""
    blocks = w.reshape(len(w), -1, 32)
    scales = np.float32(abs(blocks).mean(-1, keepdims=True) + 1e-30)
    codes = np.uint8(np.rint(blocks / scales).clip(-1, 1) + 1).reshape(len(w), -1, 2, 4, 4)
    packed = (codes << np.arange(0, 8, 2)[:, None]).sum(-2, np.uint8).reshape(len(w), -1, 8)
    return np.concatenate([packed, scales.view(np.uint8)], -1).reshape(len(w), -1)


def expand(words: list[Value]) -> list[Value]:
    """To signed bytes. Counting from 128 keeps a -1 from borrowing from its neighbour."""
    codes = (word >> shift & 0x03030303 for word in words[:2] for shift in (0, 2, 4, 6))
    return [*((each + 0x7F7F7F7F) ^ 0x80808080 for each in codes), words[2].as_float()]


def product(w: list[Value], x: list[Value], x_scales: list[Value]) -> Value:
    return dot(w[:8], x).to_float() * (w[8] * x_scales[0])


TERNARY = WeightFormat(
    name="ternary", block_items=12, block_values=32, expand=expand, activations="q8_0", dot=product
)

if __name__ == "__main__":
    w = np.resize([1.0, -1, 1, 1], (2, 64))
    with open_device() as device:
        print(device.matmul(quantise(w), np.full((1, 64), 127, np.float32), TERNARY))
