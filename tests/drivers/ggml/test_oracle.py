import gguf
import numpy as np
import pytest
from cgla.drivers._ggml.oracle import dot_products, magnitudes, quantize

QUANTIZED = ["q8_0", "q4_0", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"]


def operands(m, n, k):
    rng = np.random.default_rng(k)
    return rng.standard_normal((m, k), np.float32), rng.standard_normal((n, k), np.float32)


@pytest.mark.parametrize("k", [1, 27, 384])
def test_f16_rounds_the_activations(k):
    w, x = operands(5, 3, k)
    w = w.astype(np.float16)
    exact = x.astype(np.float16).astype(float) @ w.astype(float).T
    y = dot_products(w, x, "f16")
    assert y.dtype == np.float32
    assert np.all(np.abs(y - exact) <= 1e-6 * magnitudes(w, x, "f16"))


def test_q8_0_rounds_ties_away_from_zero():
    w, x = np.zeros((2, 1, 32), np.float32)
    w[0, 1] = x[0, 0] = 127
    x[0, 1] = 2.5
    assert dot_products(quantize(w, "q8_0"), x, "q8_0") == 3 * 127


@pytest.mark.parametrize("type", QUANTIZED)
def test_quantized_types_agree_with_the_gguf_package(type):
    w, x = operands(5, 3, 512)
    rows = quantize(w, type)
    values = gguf.dequantize(rows, gguf.GGMLQuantizationType[type.upper()])
    scale = magnitudes(rows, x, type)
    np.testing.assert_allclose(scale, np.abs(x) @ np.abs(values).T, rtol=1e-5)
    assert np.all(np.abs(dot_products(rows, x, type) - x @ values.T) < 3e-3 * scale)


def test_strided_and_empty_operands():
    w, x = operands(6, 4, 64)
    whole = dot_products(w, x, "f32")
    assert np.array_equal(dot_products(w[::2], x[::-1], "f32"), whole[::-1, ::2])
    assert dot_products(w, x[:0], "f32").shape == (0, 6)


@pytest.mark.parametrize(
    ("type", "k", "message"),
    [("q9", 32, "no dot product"), ("q8_0", 33, "block size"), ("q8_0", 64, "68 bytes, not 34")],
)
def test_bad_operands_never_reach_ggml(type, k, message):
    with pytest.raises(ValueError, match=message):
        dot_products(np.zeros((1, 34), np.uint8), np.zeros((1, k), np.float32), type)
