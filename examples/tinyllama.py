"""`python -m examples.tinyllama` predicts TinyLlama 1.1B on a small lane, from its shapes."""

import numpy as np
from cgla.drivers import open_device
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

CLOCK_MHZ = 50
LAYERS, WIDTH, HIDDEN, VOCABULARY = 22, 2048, 5632, 32_000
HEADS, KEY_HEADS, HEAD_WIDTH = 32, 4, 64
CONTEXT = 256  # llama.cpp attends to at least this many positions.

# One token of the Q3_K_S mix: the type, the shape of the weights in values, and the calls.
MATMULS = (
    ("q3_k", (WIDTH, WIDTH), 2 * LAYERS),  # Queries, and attention's output.
    ("q3_k", (KEY_HEADS * HEAD_WIDTH, WIDTH), 2 * LAYERS),  # Keys and values.
    ("f16", (KEY_HEADS, CONTEXT, HEAD_WIDTH), LAYERS),
    ("f16", (KEY_HEADS, HEAD_WIDTH, CONTEXT), LAYERS),
    ("q3_k", (HIDDEN, WIDTH), 2 * LAYERS),
    ("q3_k", (WIDTH, HIDDEN), LAYERS),
    ("q6_k", (VOCABULARY, WIDTH), 1),
)


def zeros(type: str, shape: tuple[int, ...]) -> np.ndarray:
    """No clock depends on the values."""
    if type == "f16":
        return np.zeros(shape, np.float16)
    block_values, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[type.upper()]]
    return np.zeros((*shape[:-1], shape[-1] // block_values * block_bytes), np.uint8)


def main() -> None:
    cycles = macs = bytes_in = 0
    with open_device("model", units=4, lmm_kb=32, bus_bits=64) as device:
        for type, shape, calls in MATMULS:
            x = np.zeros((HEADS, 1, shape[-1]) if type == "f16" else (1, shape[-1]), np.float32)
            before = device.counters
            device.matmul(zeros(type, shape), x, type)
            one = device.counters - before
            cycles += calls * one.cycles
            macs += calls * one.macs
            bytes_in += calls * one.bytes_in
    print(f"{macs:,} MACs, {bytes_in / 1e6:.0f} MB and {cycles:,} clocks, predicted by the model")
    print(f"{cycles / CLOCK_MHZ / 1e6:.1f} s a token at {CLOCK_MHZ} MHz")


if __name__ == "__main__":
    main()
