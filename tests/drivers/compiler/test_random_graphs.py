"""Random graphs on tensors, against NumPy, and against themselves when run in other ways.

Floats in the pool are small integers, so NumPy's are exact. Results that round are only read.
"""

import operator
import random
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pytest
from cgla.drivers import Tensor
from cgla.drivers.kernels import (
    Array,
    Stream,
    axes,
    empty,
    kernel,
    largest,
    maximum,
    minimum,
    scan,
    total,
)
from lanes import CONFIGS, TINY, model_device, on_both

DTYPES = ["f4", "f4", "f4", "i4", "i4", "u4", "f2", "i2", "u2", "i1", "u1", "?"]
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 100, 257, 1031, 5000]
MOST_ELEMENTS = 12_000
LIMIT = 40


class Pair(NamedTuple):
    array: np.ndarray
    tensor: Tensor


@kernel(pure=True)
def tamed(x: Stream):
    return minimum(maximum(x, -LIMIT), LIMIT)


@kernel(pure=True)
def along_rows(x: Stream, what):
    if what == "cumsum":
        return scan(operator.add, 0, x)
    if what == "centred":
        return x - largest(x) + total(x)
    return total(x) if what == "sum" else largest(x)


@kernel(pure=True)
def rounding(x: Stream):
    return x * 0.1 + total(x * 0.3), scan(operator.add, 0.0, x * 0.7)


@kernel(pure=True)
def window(x: Array, offsets, stride):
    *rows, n = axes(*x.shape[:-1], -(-x.shape[-1] // stride))
    y = empty(tuple(axis.size for axis in (*rows, n)), x.dtype)
    y[*rows, n] = sum(x[*rows, n * stride + offset] for offset in offsets)
    return y


@kernel(pure=True)
def contract(a: Array, b: Array):
    i, j, k = axes(len(a), len(b), a.shape[1])
    y = empty((len(a), len(b)))
    y[i, j] = total(a[i, k] * b[j, k], k)
    return y


class Program:
    """Does each step on arrays and on tensors. `reading` is the chance of a read after each."""

    def __init__(self, device, seed, reading):
        self.device, self.reading = device, reading
        self.choices, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pool, self.rounded = [], []

    def run(self):
        steps = [self.view] * 4 + [self.binary] * 3 + [self.assign] * 3 + [self.rows] * 2
        steps += [self.in_place, self.cast, self.gather, self.scatter, self.window, self.contract]
        steps += [self.round, self.retype, self.fresh]
        reads = random.Random(0)
        self.pool.append(self.fresh(None))
        for step in self.choices.choices(steps, k=self.choices.randint(3, 14)):
            pair = self.choices.choice(self.choices.choice([self.pool, self.pool[-1:]]))
            print(step.__name__, pair.tensor, pair.tensor.strides)  # Shown if the test fails.
            if (made := step(pair)) is not None:
                assert (made.tensor.shape, made.tensor.dtype) == (made[0].shape, made[0].dtype)
                if self.choices.random() < 0.5:
                    self.pool = [each for each in self.pool if each is not pair]
                self.pool = [*self.pool[-4:], made]
            del pair, made
            if reads.random() < self.reading:
                self.check()
        return np.frombuffer(b"".join(each.tobytes() for each in self.check()), np.uint8)

    def check(self):
        found = [np.asarray(tensor) for _, tensor in self.pool + self.rounded]
        for own, (array, _) in zip(found, self.pool, strict=False):
            np.testing.assert_array_equal(own, array)
        for own, (array, _) in zip(found[len(self.pool) :], self.rounded, strict=True):
            np.testing.assert_allclose(own, array, atol=1e-3 * array.shape[-1])
        return found

    def made(self, array, tensor):
        """A new array, whose floats are brought back into range."""
        array = np.array(array, order="C")
        if array.dtype.kind == "f" and array.size and abs(array).max() > LIMIT:
            tensor = self.device.run(tamed, tensor).reshape(array.shape)
            array = np.array(array.clip(-LIMIT, LIMIT), np.float32)
        return Pair(array, tensor)

    def values(self, shape, dtype):
        if np.dtype(dtype).kind in "fb":
            return self.rng.integers(-3, 4, shape).astype(dtype)
        return self.rng.integers(0, 2**32, shape).astype(dtype)

    def uploaded(self, array):
        return Pair(np.array(array), self.device.tensor(array, may_stream=True))

    def fresh(self, _):
        shape = [MOST_ELEMENTS + 1]
        while np.prod(shape) > MOST_ELEMENTS:
            shape = self.choices.choices(SIZES, k=self.choices.choice([0, 1, 1, 2, 2, 2, 3, 4, 6]))
        return self.uploaded(self.values(shape, self.choices.choice(DTYPES)))

    def slice(self, size, length=None):
        """Of any length, or of that one."""
        if length is None:
            length = self.choices.choice([size, size, self.choices.randint(min(size, 1), size)])
            length *= self.choices.random() > 0.02
        if not length:
            return slice(0, 0)
        step = self.choices.choice([1, 1, 1, 2, 3, 9])
        step = step if (length - 1) * step < size else 1
        first = self.choices.randint(0, size - 1 - (length - 1) * step)
        last = first + (length - 1) * step
        if self.choices.random() < 0.25:
            return slice(last, first - 1 if first else None, -step)
        return slice(first, last + 1, step)

    def partner(self, pair, shape, dtype):
        """Something that broadcasts to `shape`, and may overlap `pair`."""
        for other in self.choices.choices([pair, pair, *self.pool], k=3):
            own = other.array.shape
            is_larger = len(own) == len(shape) and all(map(operator.ge, own, shape))
            if is_larger and other.array.dtype == dtype:
                key = (*map(self.slice, own, shape), ...)
                return Pair(other.array[key], other.tensor[key])
        shape = [self.choices.choice([size, size, 1]) for size in shape]
        return self.uploaded(self.values(shape[self.choices.choice([0, 0, 1]) :], dtype))

    def part(self, pair):
        key = (*map(self.slice, pair.array.shape), ...)
        return Pair(pair.array[key], pair.tensor[key])

    def view(self, pair):
        array, tensor = pair
        what = self.choices.choice(["slice", "slice", "index", "transpose", "reshape", "broadcast"])
        if what == "index" and array.size and array.ndim:
            axis = self.choices.randrange(array.ndim)
            key = (*[slice(None)] * axis, self.choices.randrange(array.shape[axis]), ...)
            return Pair(array[key], tensor[key])
        if what == "transpose":
            order = self.choices.sample(range(array.ndim), array.ndim)
            return Pair(array.transpose(order), tensor.transpose(order))
        if what == "reshape" and array.size:
            first = self.choices.choice([n for n in range(1, 70) if array.size % n == 0])
            shape = self.choices.choice([(-1,), (first, -1), (-1, first), (first, 1, -1)])
            return Pair(array.reshape(shape), tensor.reshape(shape))
        if what == "broadcast" and 3 * array.size < MOST_ELEMENTS:
            key = (*[slice(None)] * self.choices.randint(0, array.ndim), None)
            shape = tuple(3 if size == 1 else size for size in array[key].shape)
            if np.prod(shape) < MOST_ELEMENTS:
                return Pair(np.broadcast_to(array[key], shape), tensor[key].broadcast_to(shape))
        return self.part(pair)

    def retype(self, pair):
        dtype = self.choices.choice(["i4", "u4", "i2", "u2", "i1", "u1"])
        view = None
        with suppress(ValueError):
            view = pair.array.view(dtype) if pair.array.dtype.kind in "iu" else None
        return None if view is None else Pair(view, pair.tensor.view(dtype))

    def cast(self, pair):
        dtype = np.dtype(self.choices.choice(DTYPES))
        if dtype.kind == "f" and pair.array.dtype.kind in "iu":
            pair = Pair(pair.array & 31, pair.tensor & 31)
        if dtype.kind == "u" and pair.array.dtype.kind == "f":
            pair = Pair(abs(pair.array), abs(pair.tensor))
        return self.made(pair.array.astype(dtype), pair.tensor.astype(dtype))

    def binary(self, pair):
        other = self.partner(pair, pair.array.shape, pair.array.dtype)
        names = {"f": ["add", "sub", "mul"], "b": ["and_", "xor"]}
        names = names.get(pair.array.dtype.kind, ["add", "sub", "xor", "mul"])
        function = getattr(operator, self.choices.choice([*names, *names, "lt"]))
        with np.errstate(over="ignore"):
            return self.made(function(pair[0], other[0]), function(pair[1], other[1]))

    def assign(self, pair):
        if pair.array.flags.writeable:
            target = self.part(pair)
            source = self.partner(pair, target.array.shape, target.array.dtype)
            target.array[...], target.tensor[...] = source.array.copy(), source.tensor

    def in_place(self, pair):
        if pair.array.flags.writeable and pair.array.dtype.kind in "iu":
            array, tensor = self.part(pair)
            source = self.partner(pair, array.shape, array.dtype)
            array += source.array
            tensor += source.tensor

    def indices(self, array):
        axis = self.choices.randrange(array.ndim)
        size = array.shape[axis]
        shapes = [(1,), (5,), (3, 4), (40,), (700,), (0,)]
        shape = self.choices.choice(
            [each for each in shapes if np.prod(each) * array.size // size <= MOST_ELEMENTS]
        )
        indices = self.uploaded(self.rng.integers(-size, size, shape, np.int32))
        before = [slice(None)] * axis
        return (*before, indices.array), (*before, self.choices.choice(indices))

    def gather(self, pair):
        if pair.array.size and pair.array.ndim:
            keys = self.indices(pair.array)
            return self.made(pair.array[keys[0]], pair.tensor[keys[1]])

    def scatter(self, pair):
        if pair.array.size and pair.array.ndim and pair.array.flags.writeable:
            keys = self.indices(pair.array)
            source = self.partner(pair, pair.array[keys[0]].shape, pair.array.dtype)
            rows = np.broadcast_to(source.array, pair.array[keys[0]].shape).copy()
            before, indices = keys[0][:-1], keys[0][-1]
            for point in np.ndindex(indices.shape):  # In order, so that the last one wins.
                pair.array[*before, indices[point]] = rows[*before, *point]
            pair.tensor[keys[1]] = source.tensor

    def rows(self, pair):
        if not pair.array.ndim or not pair.array.shape[-1] or pair.array.dtype == bool:
            return None
        kind = pair.array.dtype.kind
        x = pair.array.astype("f4" if kind == "f" else "u4" if pair[0].dtype == "u4" else "i4")
        total = x.sum(-1, x.dtype, keepdims=True)
        results = {"sum": total[..., 0], "max": x.max(-1), "cumsum": x.cumsum(-1, x.dtype)}
        results["centred"] = x - x.max(-1, keepdims=True) + total
        what = self.choices.choice(list(results))
        return self.made(results[what], self.device.run(along_rows, pair.tensor, what))

    def round(self, pair):
        if pair.array.ndim and pair.array.size and pair.array.dtype.kind == "f":
            x = pair.array.astype(np.float64)
            arrays = x * 0.1 + (x * 0.3).sum(-1, keepdims=True), (x * 0.7).cumsum(-1)
            self.rounded += map(Pair, arrays, self.device.run(rounding, pair.tensor))

    def window(self, pair):
        if not pair.array.ndim or pair.array.dtype == bool:
            return None
        offsets = tuple(self.choices.choices([-100, -9, -2, -1, 0, 1, 2, 5, 100], k=3))
        stride, length = self.choices.choice([1, 1, 2, 10]), pair.array.shape[-1]
        padded = np.pad(pair.array, [(0, 0)] * (pair.array.ndim - 1) + [(100, 100)])
        array = sum(padded[..., 100 + n : 100 + n + length : stride] for n in offsets)
        return self.made(array, self.device.run(window, pair.tensor, offsets, stride))

    def contract(self, pair):
        a = pair.array
        if a.ndim != 2 or a.dtype.kind != "f" or not a.shape[1]:
            return None
        rows = self.choices.choice([n for n in (1, 3, 20, 70) if n * max(a.shape) < 20_000])
        b = self.partner(pair, (rows, a.shape[1]), a.dtype)
        tensor = self.device.run(contract, pair.tensor, b.tensor.broadcast_to((rows, a.shape[1])))
        return self.made(np.float32(a) @ np.broadcast_to(b.array, (rows, a.shape[1])).T, tensor)


def check(config, seed):
    """All at once and fused; then one of: step by step, in scarce memory, or in slow memory."""
    with model_device(config) as device:
        expected = Program(device, seed, reading=0).run()
    memory, reading = [
        ({}, 1),
        ({"memory_bytes": 16384 * config.get("lanes", 1)}, 0.2),
        ({"memory_bytes": 64 << 10}, 0),
        ({"speed": (1.5, 100)}, 0.2),
    ][seed % 4]
    with model_device(config, **memory) as device:
        assert np.array_equal(Program(device, seed, reading).run(), expected), f"seed {seed}"


@pytest.mark.parametrize("seed", range(12))
def test_against_numpy(seed):
    check([TINY, TINY | {"lanes": 3}, {}][seed % 3], seed)


@pytest.mark.parametrize("seed", range(12, 16))
def test_on_model_and_rtl(tiny_pair, seed):
    on_both(tiny_pair, lambda device: Program(device, seed, reading=0).run())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 300))
def test_many_more(seed):
    check(CONFIGS[seed % len(CONFIGS)], seed)
