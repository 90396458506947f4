import operator

import numpy as np
import pytest
from cgla.drivers import open_device
from cgla.drivers.kernels import (
    MappingError,
    Recurrence,
    Scalar,
    Stream,
    Table,
    Value,
    cos,
    exp,
    kernel,
    largest,
    last,
    library,
    log,
    maximum,
    minimum,
    operation,
    reciprocal,
    rsqrt,
    sin,
    total,
    upstream,
    where,
)

rng = np.random.default_rng(0)
X, Y = rng.uniform(0.5, 2, (2, 3, 8)).astype(np.float32)
M, N = rng.integers(-99, 99, (3, 8), np.int32), rng.integers(0, 9, (3, 8), np.int32)
HALVES = X.astype(np.float16).view(np.uint16).astype(np.int32)
COMPARISONS = ["lt", "le", "eq", "ne", "ge", "gt"]


def apply(device, function, *arrays):
    @kernel
    def applied(a: Stream, b: Stream):
        assert isinstance(a, Value)
        return function(*(a, b)[: len(arrays)])

    return device.run(applied, arrays[0], arrays[-1])


def assert_close(actual, expected, tolerance=1e-5):
    assert isinstance(actual, np.ndarray | np.generic)
    assert actual.dtype == (np.float32 if expected.dtype.kind == "f" else np.int32)
    assert actual.shape == expected.shape
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [(name, X, Y) for name in ["add", "sub", "mul", "truediv", *COMPARISONS]]
    + [(name, M, N) for name in ["add", "sub", "and_", "or_", "xor", "lshift", "rshift"]]
    + [(name, M % 9, N) for name in COMPARISONS],
)
def test_an_operator_on_values_and_numbers(device, name, a, b):
    def forms(a, b):
        return tuple(getattr(operator, name)(*pair) for pair in ((a, b), (a, 2), (2, b)))

    for actual, expected in zip(apply(device, forms, a, b), forms(a, b), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("function", "arrays", "expected"),
    [
        (lambda a, b: abs(-a * b + 1) ** 3, (X, Y), abs(1 - X * Y) ** 3),
        (lambda a: -abs(a) * 5, (M,), -abs(M) * 5),
        (lambda a: a.to_float(), (M,), M.astype(float)),
        (lambda a: a.to_int(), (X,), X.round().astype(int)),
        (lambda a: a.to_fp16(), (X,), HALVES),
        (lambda a: a.fp16s()[0], (HALVES,), X.astype(np.float16)),
        (lambda a: a.fp16s()[1], (HALVES << 16,), X.astype(np.float16)),
        (lambda a: a.bits(), (X,), X.view(np.int32)),
        (lambda a: a.as_float(), (X.view(np.int32),), X),
        (lambda a, b: where(a < b, a, 0), (X, Y), np.where(X < Y, X, 0)),
        (lambda a, b: where(condition=b, if_true=a, if_false=7), (M, N), np.where(N, M, 7)),
        (lambda a, b: maximum(a, b) - minimum(a, b), (X, Y), abs(X - Y)),
        (lambda a, b: maximum(a=a, b=b) - minimum(a=a, b=b), (M, N), abs(M - N)),
        (lambda a, b: total([a, b]), (X, Y), (X + Y).sum(axis=1)),
        (lambda a: a / total(a), (X,), X / X.sum(axis=1, keepdims=True)),
        (lambda a, b: operation("XOR", a, b, 1), (M, N), (M ^ N) + 1),
    ],
)
def test_an_expression(device, function, arrays, expected):
    assert_close(apply(device, function, *arrays), expected)


def test_bit_patterns_as_uint32(device):
    """The bits are as released. They came back as `int32`, and are now NumPy's `uint32`."""
    patterns = M.view(np.uint32)
    found = apply(device, lambda a, b: (a & 0xF0000001 ^ b) >> 4 & 2**28 - 1 | a << 31, patterns, N)
    expected = (patterns & 0xF0000001 ^ N.astype(np.uint32)) >> 4 | patterns << 31
    assert np.array_equal(found.view(np.uint32), expected)


@pytest.mark.parametrize(
    ("function", "keyword", "expected"),
    [
        (exp, "x", np.exp(X)),
        (log, "x", np.log(X)),
        (sin, "x", np.sin(X)),
        (cos, "x", np.cos(X)),
        (reciprocal, "x", 1 / X),
        (rsqrt, "x", X**-0.5),
        (total, "terms", X.sum(axis=1)),
        (largest, "value", X.max(axis=1)),
        (last, "value", X[:, -1]),
        (upstream, "value", np.vstack([0 * X[:1], X[:-1]])),
    ],
)
def test_a_function(device, function, keyword, expected):
    assert_close(apply(device, function, X), expected)
    assert_close(apply(device, lambda a: function(**{keyword: a}), X), expected)


@pytest.mark.parametrize(
    ("operands", "results"),
    [
        (
            np.float32([2, 3, 7]),
            {"FMA": 13.0, "FNMA": 1.0, "FMUL": 6.0, "FADD": 9.0, "FSUB": 5.0, "FMAX": 7.0}
            | {"FMIN": 2.0},
        ),
        (np.float32([2, 3, 0]), {"FLESS": 1, "TO_INT": 2, "TO_FP16": 0x4000}),
        (
            np.int32([-6, 3, 100]),
            {"DOT": 82, "ADD": 94, "SUB": 106, "AND": 102, "OR": 95, "XOR": 93, "SHL": 52}
            | {"SHR": 2**29 + 99, "SAR": 99, "LESS": 101, "SELECT": 3},
        ),
        (np.int32([3, 3, 100]), {"MERGE": 103}),
    ],
)
def test_the_ops_by_name(device, operands, results):
    @kernel
    def named(a: Stream, b: Stream, c: Stream, name):
        return operation(name=name, a=a, b=b, c=c)

    for name, expected in results.items():
        result = device.run(named, *operands[:, None], name)
        assert result.view(np.float32 if isinstance(expected, float) else np.int32) == expected, (
            name
        )


def test_each_kind_of_argument(device):
    @kernel
    def scaled(x: Stream, factor):
        return x * factor

    def body(x: Stream, start: Scalar, index: Stream, table: Table, factor=2):
        running, count = Recurrence(start), Recurrence(initial=0)
        sums = running.update(running + scaled(x, factor))
        return sums, last(count.update(value=count + 1)), table[index] + sum(table) * len(table)

    mixed, table = kernel(function=body), np.arange(9, dtype=np.float32) / 8
    for factor, results in (
        (2, device.run(mixed, X, Y[:, 0], N, table)),
        (3, device.run(mixed, x=X, start=Y[:, 0], index=N, table=table, factor=3)),
    ):
        expected = Y[:, :1] + factor * X.cumsum(axis=1), np.full(3, 8), table[N] + table.sum() * 9
        for pair in zip(results, expected, strict=True):
            assert_close(*pair)


def test_wider_arrays_narrow_and_broadcast(device):
    assert_close(apply(device, operator.add, X.astype(np.float64), Y[0]), X + Y[0])
    assert_close(apply(device, operator.add, M.astype(np.int64), N[:, :1]), M + N[:, :1])


def test_a_kernel_that_cannot_map(device):
    with pytest.raises(MappingError, match="test_kernels"):
        apply(device, lambda a, b: a if a < b else b, X, Y)
    with open_device(units=4, lmm_kb=8, bus_bits=64, features=[]) as bare:
        with pytest.raises(MappingError, match="bits"):
            apply(bare, operator.xor, M, N)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def normed(x, epsilon):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + epsilon)


def rotated(first, second, base, scale):
    angles = np.arange(3)[:, None] * scale * base ** (-np.arange(4) / 4)
    turned = (first + 1j * second) * np.exp(1j * angles)
    return turned.real, turned.imag


Z = X - 1.25
CENTRED = X - X.mean(axis=1, keepdims=True)
ACTIVATIONS = {
    "relu": np.maximum(Z, 0),
    "gelu": Z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (Z + 0.044715 * Z**3))),
    "silu": Z / (1 + np.exp(-Z)),
}
POSITIONED = {"x": X, "positions": np.arange(3)}
HEADS = {"q": np.stack([X, Z]), "k": Y[None], "v": Z[None]}
SCORES = HEADS["q"] @ Y.T


@pytest.mark.parametrize(
    ("name", "arguments", "options", "expected"),
    [
        ("softmax", {"x": X}, {}, softmax(X)),
        ("softmax", {"x": X}, {"scale": 0.5, "mask": Y}, softmax(X * 0.5 + Y)),
        ("layer_norm", {"x": X}, {}, normed(CENTRED, 1e-5)),
        ("layer_norm", {"x": X}, {"epsilon": 0.5}, normed(CENTRED, 0.5)),
        ("rms_norm", {"x": X}, {}, normed(X, 1e-5)),
        ("rms_norm", {"x": X}, {"epsilon": 0.5}, normed(X, 0.5)),
        *((name, {"x": Z}, {}, y) for name, y in ACTIVATIONS.items()),
        *((name, {"x": Z, "gate": Y}, {}, y * Y) for name, y in ACTIVATIONS.items()),
        ("add", {"a": X, "b": Y[0]}, {}, X + Y[0]),
        ("multiply", {"a": X, "b": 2}, {}, X * 2),
        ("rope", POSITIONED, {}, np.dstack(rotated(X[:, ::2], X[:, 1::2], 1e4, 1)).reshape(3, 8)),
        (
            "rope",
            POSITIONED,
            {"base": 50, "scale": 0.5, "neox": True},
            np.hstack(rotated(X[:, :4], X[:, 4:], 50, 0.5)),
        ),
        ("transpose", {"x": X}, {}, X.T),
        ("attention", HEADS, {}, softmax(SCORES / 8**0.5) @ Z),
        ("attention", HEADS, {"scale": 0.2, "mask": Y[:, :3]}, softmax(SCORES / 5 + Y[:, :3]) @ Z),
    ],
)
def test_the_library(device, name, arguments, options, expected):
    function, tolerance = getattr(library, name), 1e-3 if name == "attention" else 1e-5
    assert_close(function(device, *arguments.values(), **options), expected, tolerance)
    assert_close(function(device=device, **arguments, **options), expected, tolerance)
