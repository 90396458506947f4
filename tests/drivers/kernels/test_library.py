"""The library against float64, with the same bits on `model` and `rtl`."""

import re

import numpy as np
import pytest
from cgla.drivers import kernels
from cgla.drivers.kernels import Stream, Tensor, kernel, library
from cgla.rtl import Config
from cgla.tools._placements import placement
from lanes import on_both
from oracles import assert_rows_close, floats, rng, softmax

SHAPES = [(1, 1), (3, 7), (2, 20, 33), (5, 700)]  # The last is longer than a bank holds.


@kernel
def apply(x: Stream, function):
    return function(x)


EVERY_EXPONENT = rng(1).integers(0x00800000, 0x7E800000, 200_000, np.uint32).view(np.float32)
ELEMENTARY = {
    "exp": (np.exp, np.linspace(-87.3, 88.7, 200_000, dtype=np.float32), 0),
    "reciprocal": (np.reciprocal, np.concatenate([EVERY_EXPONENT, -EVERY_EXPONENT]), 0),
    "rsqrt": (lambda x: 1 / np.sqrt(x), EVERY_EXPONENT, 0),
    "log": (np.log, np.append(EVERY_EXPONENT, np.linspace(0.5, 2, 9999, dtype=np.float32)), 1e-7),
    "sin": (np.sin, floats(200_000) * np.float32(10) ** rng(2).integers(-3, 5, 200_000), 1e-6),
    "cos": (np.cos, floats(200_000) * np.float32(10) ** rng(2).integers(-3, 5, 200_000), 1e-6),
}


@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_are_within_a_millionth(model, small_pair, name):
    reference, x, absolute = ELEMENTARY[name]
    x, function = x.astype(np.float32), getattr(kernels, name)
    expected = reference(x.astype(np.float64))
    np.testing.assert_allclose(model.run(apply, x, function), expected, rtol=1e-6, atol=absolute)
    on_both(small_pair, lambda device: device.run(apply, x[::400], function))


@pytest.mark.parametrize("name", ["exp", "reciprocal", "rsqrt", "log"])
def test_elementary_functions_at_special_values(model, name):
    x = np.array([0, np.inf, -np.inf, np.nan, -1, -200, 200], np.float32)
    with np.errstate(all="ignore"):
        expected = ELEMENTARY[name][0](x)
    np.testing.assert_allclose(model.run(apply, x, getattr(kernels, name)), expected, rtol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1, 0.3, -2])
def test_softmax(small_pair, shape, scale):
    x = floats(shape)
    found = on_both(small_pair, lambda device: library.softmax(device, x, scale=scale))
    assert_rows_close(found, softmax(x.astype(np.float64) * scale))


@pytest.mark.parametrize("scale", [1, 0.3])
def test_softmax_of_masked_rows_large_logits_and_constant_rows(small_pair, scale):
    x = floats((6, 40))
    x[1] += 1e4
    x[2] = 7
    x[3] *= 1e30
    mask = np.triu(np.full((6, 40), -np.inf, np.float32), 30)
    mask[4] = -np.inf
    found = on_both(small_pair, lambda device: library.softmax(device, x, scale=scale, mask=mask))
    assert_rows_close(found, softmax(x.astype(np.float64) * np.float32(scale) + mask))
    assert not found[4].any()


def test_a_boolean_mask_keeps_where_it_is_true(model):
    x, keep = floats((5, 9)), rng(1).random((5, 9)) < 0.6
    added = np.where(keep, 0, -np.inf)
    found = library.softmax(model, x, mask=keep)
    assert_rows_close(found, softmax(x + added))
    assert not found[~keep].any()


def test_softmax_at_every_distance_from_the_top(model):
    x = np.stack([np.linspace(-100, 0, 50_000, dtype=np.float32), np.zeros(50_000)], axis=1)
    np.testing.assert_allclose(library.softmax(model, x), softmax(x), rtol=1e-5, atol=1e-20)
    assert np.isnan(library.softmax(model, [[0, np.nan], [0, np.inf]])).all()


def test_masked_arrays_are_refused(model):
    x = np.ma.array(floats((1, 2, 2)), mask=[[[0, 1], [0, 0]]])
    for call in (
        lambda: library.rms_norm(model, x),
        lambda: library.softmax(model, x.data, mask=x),
        lambda: library.attention(model, x.data, x, x.data),
    ):
        with pytest.raises(ValueError, match="masked elements"):
            call()


def test_softmax_keeps_the_small_terms_of_a_long_row(model):
    x = np.full((1, 50_000), -17, np.float32)
    x[0, 0] = 0
    assert_rows_close(library.softmax(model, x), softmax(x.astype(np.float64)))


@pytest.mark.parametrize("shape", SHAPES)
def test_norms(small_pair, shape):
    x = floats(shape) + 1000
    x[0] = 123.456
    exact = x.astype(np.float64)
    centred = exact - exact.mean(-1, keepdims=True)
    for op, rows in (library.layer_norm, centred), (library.rms_norm, exact):
        found = on_both(small_pair, lambda device, op=op: op(device, x, epsilon=1e-6))
        assert_rows_close(found, rows / np.sqrt((rows**2).mean(-1, keepdims=True) + 1e-6))


@pytest.mark.parametrize("shape", [(384,), (3, 4096), (70, 96)])
def test_layer_norm_beside_an_outlier_and_a_large_mean(model, shape):
    x = floats(shape, spread=1) + 1e4
    x[..., 0] += 3e3
    centred = np.float64(x) - np.float64(x).mean(-1, keepdims=True)
    assert_rows_close(library.layer_norm(model, x), centred / centred.std(-1, keepdims=True))


def test_tensors_give_the_bits_of_arrays(model):
    x = floats((3, 2, 40))
    for op in library.softmax, library.layer_norm, library.gelu, library.transpose:
        found = op(model, model.tensor(x.swapaxes(0, 1)).swapaxes(0, 1))
        assert isinstance(found, Tensor)
        assert np.asarray(found).tobytes() == op(model, x).tobytes()


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / (1 + np.exp(-2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("shape", SHAPES[:3])
def test_activations_and_their_gated_forms(small_pair, name, shape):
    x, gate, op = floats(shape), floats(shape, 1), getattr(library, name)
    x.flat[1:3] = -1e6, 90
    with np.errstate(over="ignore"):
        expected = ACTIVATIONS[name](x.astype(np.float64))
    assert_rows_close(on_both(small_pair, lambda device: op(device, x)), expected)
    assert_rows_close(on_both(small_pair, lambda device: op(device, x, gate)), expected * gate)


@pytest.mark.parametrize("name", ["silu", "gelu"])
def test_activations_over_their_whole_range(model, name):
    sweep = np.linspace(-20, 20, 100_000, dtype=np.float32)
    x = np.concatenate([sweep, EVERY_EXPONENT[:9999], -EVERY_EXPONENT[:9999]])
    x, op = x[abs(x) > 1e-30], getattr(library, name)
    with np.errstate(over="ignore"):
        expected = ACTIVATIONS[name](x.astype(np.float64))
    allowed = 1e-6 * abs(expected) + 3e-6 * np.minimum(abs(x), 1)
    assert np.all(abs(op(model, x) - expected) <= allowed)
    found = op(model, [0, np.inf, np.nan, -np.inf])
    np.testing.assert_allclose(found, [0, np.inf, np.nan, 0], atol=3e-6)


@pytest.mark.parametrize(("name", "steps"), [("gelu", 19), ("silu", 24)])
def test_activations_take_few_steps_on_a_lane_with_few_features(name, steps):
    listing = "\n".join(placement(name, [], Config(features=("bits", "compare"))))
    assert max(map(int, re.findall(r"(\d+) in each trip", listing))) <= steps


@pytest.mark.parametrize("other", [(40, 300), (300,), (40, 1), ()])
def test_add_and_multiply_broadcast_and_round_once(tiny_pair, other):
    a, b = floats((40, 300)), floats(other, 1)
    assert np.array_equal(on_both(tiny_pair, lambda device: library.add(device, a, b)), a + b)
    assert np.array_equal(on_both(tiny_pair, lambda device: library.multiply(device, a, b)), a * b)


@pytest.mark.parametrize("neox", [False, True])
def test_rope_is_accurate_at_far_positions(small_pair, neox):
    x, positions = floats((99, 3, 16)), rng(1).integers(0, 2**24, (99, 1))
    positions[:5, 0] = 0, 1, 4095, 100_000, 2**24
    first, second = (np.s_[:8], np.s_[8:]) if neox else (np.s_[::2], np.s_[1::2])
    angles = positions[..., None] * 10000.0 ** (-np.arange(8) / 8)
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    expected = np.empty(x.shape)
    expected[..., first], expected[..., second] = turned.real, turned.imag
    found = on_both(small_pair, lambda device: library.rope(device, x, positions, neox=neox))
    assert_rows_close(found, expected)


@pytest.mark.parametrize(("position", "scale"), [(2**24 + 1, 1), (-(2**24) - 1, 0.5), (2**23, 4)])
def test_rope_refuses_positions_too_far_to_be_accurate(model, position, scale):
    with pytest.raises(ValueError, match="positions up to"):
        library.rope(model, floats((1, 2)), [position], scale=scale)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (2, 41, 5), (9, 150), (0, 4)])
def test_transpose_moves_bits_unchanged(tiny_pair, small_pair, shape):
    x = rng(0).integers(0, 2**32, shape, np.uint32).view(np.float32)
    for pair in tiny_pair, small_pair:
        found = on_both(pair, lambda device: library.transpose(device, x))
        assert np.array_equal(found.view(np.uint32), x.view(np.uint32).swapaxes(-1, -2))
