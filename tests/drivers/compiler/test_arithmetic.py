"""Every operator and function against NumPy, on special values and on seeded random ones."""

import math
import operator

import numpy as np
import pytest
from cgla.drivers import kernels
from cgla.drivers.kernels import MappingError, Stream, kernel, largest, last, total, upstream, where
from lanes import on_both

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on special values.

TINY, HUGE = np.finfo(np.float32).tiny, np.finfo(np.float32).max
SIZES = [0, TINY, 1e-20, 0.1, 0.5, 1, 2, 3, 7, 41, 88, 200, 2**21, 2**24, 1e20, 9e37, HUGE, np.inf]
WHOLES = [0, 1, 2, 3, 7, 31, 32, 33, 128, 255, 1000, 65537, 2**24 + 1, 2**31 - 1, 2**31, 0xDEADBEEF]
SPECIAL = {
    "float32": np.float32([*SIZES, *np.negative(SIZES), np.nan, -np.nan]),
    "int32": np.array([*WHOLES, *np.negative(WHOLES)]).astype(np.int32),
    "uint32": np.array([*WHOLES, *np.negative(WHOLES)]).astype(np.uint32),
    "bool": np.array([False, True]),
}
NUMBERS = {
    "float32": [0.0, -float(TINY), 3, -0.1, 9e37, float(HUGE), np.inf, -np.inf, np.nan],
    "int32": [0, 1, -1, 7, -7, 32, 1000, 2**31 - 1, -(2**31)],
    "uint32": [0, 1, 7, 32, 2**31, 0xDEADBEEF, 2**32 - 1],
}
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
ON_ALL = [*COMPARISONS, "add", "sub", "mul", "floordiv", "mod", "maximum", "minimum"]
ON_BITS = ["and_", "or_", "xor", "lshift", "rshift"]
BINARY = [("float32", name) for name in (*ON_ALL, "truediv")]
BINARY += [(dtype, name) for dtype in ("int32", "uint32") for name in (*ON_ALL, *ON_BITS)]
BINARY += [("bool", name) for name in (*COMPARISONS, *ON_BITS[:3], "mul", "maximum", "minimum")]
FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh")}
FUNCTIONS |= {
    "erf": np.vectorize(math.erf),
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@kernel
def apply(function, *arrays: Stream):
    return function(*arrays)


def samples(dtype, seed, count=4000):
    rng = np.random.default_rng(seed)
    bits = rng.integers(0, 2**32, count, np.uint32)
    if dtype == "float32":
        ordinary = rng.standard_normal(count) * 10.0 ** rng.integers(-1, 4, count)
        return flushed(np.where(rng.random(count) < 0.5, bits.view(dtype), np.float32(ordinary)))
    if dtype == "bool":
        return bits > 2**31
    return bits.view(dtype) >> (rng.integers(-16, 32, count).clip(0)).astype(dtype)


def pairs(first, second):
    a, b = np.meshgrid(SPECIAL[first], SPECIAL[second])
    return np.append(a, samples(first, 0)), np.append(b, samples(second, 1))


def flushed(x):
    return np.where(abs(x) < TINY, x * 0, x)


def assert_same(found, expected, *, rtol=0.0, atol=0.0):
    assert found.dtype == (np.int32 if expected.dtype == bool else expected.dtype)
    if found.dtype == np.float32:
        np.testing.assert_allclose(found, flushed(expected), rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(found, expected)


def both_forms(name):
    if hasattr(operator, name):
        return getattr(operator, name), getattr(operator, name)
    return getattr(kernels, name), getattr(np, name)


def check_binary(name, found, a, b):
    expected = both_forms(name)[1](a, b)
    if found.dtype == np.float32 and name in ("floordiv", "mod"):
        expected = np.where((abs(a / b) > 2**20) & (b != 0), np.nan, expected)
        is_flushed = (np.fmod(a, b) != 0) & (np.minimum(abs(a % b), abs(a % -b)) < TINY)
        found, expected = found[~is_flushed], expected[~is_flushed]
    is_close = name == "truediv"
    assert_same(found, expected, rtol=2.5e-7 * is_close, atol=TINY * is_close)


@pytest.mark.parametrize(("dtype", "name"), BINARY)
def test_an_operator_on_two_values(model, dtype, name):
    a, b = pairs(dtype, dtype)
    check_binary(name, model.run(apply, both_forms(name)[0], a, b), a, b)


def with_speed(dtype, name):
    is_long = dtype != "float32" and name in ("floordiv", "mod")
    return pytest.param(dtype, name, marks=[pytest.mark.slow] * is_long)


@pytest.mark.parametrize(("dtype", "name"), [with_speed(*x) for x in BINARY if x[0] != "bool"])
def test_an_operator_with_a_number_on_either_side(model, dtype, name):
    x, function = np.append(SPECIAL[dtype], samples(dtype, 2, 500)), both_forms(name)[0]
    for n in NUMBERS[dtype]:
        check_binary(name, model.run(apply, lambda x, n=n: function(x, n), x), x, n)
        check_binary(name, model.run(apply, lambda x, n=n: function(n, x), x), n, x)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@pytest.mark.parametrize("divisor", [7, 32, 2**31 - 1])
def test_division_by_a_positive_constant(model, dtype, divisor):
    x = np.append(SPECIAL[dtype], samples(dtype, 2))
    assert np.array_equal(model.run(apply, lambda x: divmod(x, divisor), x), divmod(x, divisor))


@pytest.mark.parametrize("name", COMPARISONS)
def test_signed_and_unsigned_integers_compare_by_value(model, name):
    compare = getattr(operator, name)
    for a, b in (pairs("int32", "uint32"), pairs("uint32", "int32"), pairs("bool", "uint32")):
        assert_same(model.run(apply, compare, a, b), compare(a, b))
    if name not in ("eq", "ne"):
        for x, n in ((SPECIAL["int32"], 3_000_000_000), (SPECIAL["uint32"], -5)):
            assert_same(model.run(apply, lambda x, n=n: compare(x, n), x), compare(x, n))


def test_signed_and_unsigned_integers_mix_as_bit_patterns(model):
    def formula(i, u):
        return i + u, i * u, i ^ u, (u ^ i) >> 8 & 255, u + (u < 5), (u < 5) * u

    i, u = pairs("int32", "uint32")
    found = model.run(apply, formula, i, u)
    assert [x.dtype for x in found] == ["int32"] * 2 + ["uint32"] * 4
    for own, expected in zip(found, formula(i, u), strict=True):
        assert_same(own, expected.astype(own.dtype))
    assert model.run(apply, lambda x: x.bits() == 0xFF800000, [-np.inf, 1]).tolist() == [1, 0]


@pytest.mark.parametrize(
    "function",
    [operator.mod, kernels.maximum, lambda i, u: i // 2**31, lambda i, u: kernels.minimum(u, -1)],
)
def test_an_answer_that_needs_64_bits_is_refused(model, function):
    with pytest.raises(MappingError, match="both an int32 and a uint32"):
        model.run(apply, function, np.int32([1]), np.uint32([1]))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32"])
def test_operators_on_one_value(model, dtype):
    def formula(x):
        on_bits = (~x, x**3) if dtype != "float32" else ()
        return -x, +x, abs(x), x**2, ~(x < 3), ~((x > 0) & (x != 7)), *on_bits

    x = np.append(SPECIAL[dtype], samples(dtype, 3))
    for found, expected in zip(model.run(apply, formula, x), formula(x), strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "bool"])
def test_integers_keep_their_values(model, dtype):
    def formula(x):
        return x.to_float(), ~x, largest(x), total(x), where(x, x, x)

    x = np.append(SPECIAL[dtype], samples(dtype, 4, 100))
    whole = x.sum(dtype="int32" if dtype == "bool" else dtype)
    expected = x.astype(np.float32), ~x, x.max(), whole, x
    for found, wanted in zip(model.run(apply, formula, x), expected, strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(model, name):
    sweep = np.linspace(-11, 11, 50_000, dtype=np.float32)
    x = np.concatenate([SPECIAL["float32"], samples("float32", 5, 50_000), sweep])
    expected = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    if name in ("sin", "cos"):
        expected[abs(x) > 2**21] = np.nan
    found = model.run(apply, getattr(kernels, name), x)
    atol = {"sin": 1e-6, "cos": 1e-6, "log": 1e-7}.get(name, TINY)
    assert_same(found, expected, rtol=1e-6, atol=atol)
    zeros = (x == 0) & (expected == 0)
    assert name == "sin" or np.array_equal(np.signbit(found[zeros]), np.signbit(x[zeros]))


def test_the_roots_of_squares_are_exact(model):
    roots = np.arange(4097, dtype=np.float32)
    assert_same(model.run(apply, kernels.sqrt, roots**2), roots)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_a_number(model, name):
    numbers = [64.0, 2, np.float16(3), -1.5, 0.0, np.inf]
    found = model.run(apply, lambda x: [x * getattr(kernels, name)(n) for n in numbers], 1.0)
    assert_same(np.ravel(found), FUNCTIONS[name](np.float64(numbers)).astype(np.float32))


def test_reductions_and_choices_of_numbers(model):
    def formula(x):
        return total(2), total([]), largest(1.5), last(3), upstream(4), where(True, 5, 6.5)

    assert list(model.run(apply, formula, np.zeros(7))) == [14, 0, 1.5, 3, 0, 5]


@pytest.mark.parametrize("divisor", [np.float16(3), np.int8(3), np.float32(1e-40)])
def test_a_divisor_of_any_precision(model, divisor):
    x = np.float32([3e-10, 1e-30])
    assert_same(model.run(apply, lambda x: x / divisor, x), x / divisor, rtol=2.5e-7)


def test_the_longest_operators_on_rtl(tiny_pair):
    def formula(a, b):
        x, y = a.as_float(), b.as_float()
        return *divmod(a, b), a * b, x <= y, kernels.erf(x / y).bits()

    a, b = (x[::40] for x in pairs("int32", "int32"))
    on_both(tiny_pair, lambda device: device.run(apply, formula, a, b))
