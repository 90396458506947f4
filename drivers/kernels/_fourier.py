"""The fast Fourier transform, in Stockham's order, which needs no reversal of bits.

After stages whose radices multiply to L, row k of `[L, M]` has frequency k of the M interleaved
sequences. A stage of radix R turns `[L, R, M]` into `[R, L, M]`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import Array, Axis, Stream, Tensor, Value, Workspace, axes, empty, kernel, tailored
from ._operands import Operand, bank_elements, floats, resident, returned, rows_of

_PRIMES = (2, 3, 5, 7, 11, 13)  # The radices. Any other factor takes a longer convolution.

Complex = tuple[Value, Value]


@tailored
def fft(device: Workspace, real: Operand, imag: Operand) -> Any:
    """The real and imaginary parts of each row's transform, as `np.fft.fft`, at any length.

    Swapping the two parts, before and after, gives the inverse times the length.
    """
    given = real, imag
    real, imag = (floats(rows_of(name, x)) for name, x in zip(("real", "imag"), given, strict=True))
    if real.shape != imag.shape or not real.shape[-1]:
        raise ValueError(
            f"real and imag must have one shape, with rows of 1 or more, not {real.shape} and"
            f" {imag.shape}"
        )
    parts = [resident(device, x) for x in (real, imag)]
    if real.shape[-1] == 1 or not real.size:
        return returned(tuple(x.astype(np.float32) for x in parts), *given)
    parts = _transform(device, *(x.reshape(-1, x.shape[-1]) for x in parts))
    return returned(tuple(x.reshape(real.shape) for x in parts), *given)


def _transform(device: Workspace, real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
    (rows, length), done = real.shape, 1
    radices = [p for p in _PRIMES for n in range(1, length.bit_length()) if length % p**n == 0]
    if math.prod(radices) < length:
        return _by_convolution(device, real, imag)
    for own in _passes(radices, rows, bank_elements(device)):
        size = math.prod(own)
        turns = (
            _roots(device, np.outer(range(done), range(size)), done * size) if done > 1 else None
        )
        reached = np.cumprod(own)
        tables = (
            _roots(device, np.outer(range(n), range(1, radix)), n)
            for radix, n in zip(own, reached, strict=True)
        )
        parts = (x.reshape(rows, done, size, -1) for x in (real, imag))
        real, imag = device.run(_stages, *parts, turns, *tables)
        done *= size
    return real.reshape(rows, length), imag.reshape(rows, length)


def _passes(radices: Sequence[int], rows: int, bank: int) -> list[list[int]]:
    """The stages of each pass through memory. If there are several, a tile is 8 sequences wide."""
    length = math.prod(radices)
    if length <= bank // 8 and (rows > 8 or length <= 32):
        return [list(radices)]
    count = max(math.ceil(math.log(length, bank // 64) - 1e-9), 2)
    while True:
        passes: list[list[int]] = [[] for _ in range(count)]
        for radix in reversed(radices):
            min(passes, key=math.prod).append(radix)
        if all(math.prod(own) <= bank // 64 or len(own) == 1 for own in passes):
            return sorted(filter(None, passes), key=math.prod, reverse=True)
        count += 1


def _by_convolution(device: Workspace, real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
    """Bluestein's way: a chirp turns the transform into a convolution of any greater length."""
    length = real.shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    taps = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    chirp, response = (_uploaded(device, x) for x in (chirp, np.fft.fft(taps) / padded))
    real, imag = _transform(device, *device.run(_padded_product, real, imag, chirp, padded))
    real, imag = device.run(_product, real, imag, *response)
    imag, real = _transform(device, imag, real)
    return device.run(_product, real[:, :length], imag[:, :length], *chirp)


def _roots(device: Workspace, powers: np.ndarray, order: int) -> Tensor:
    return _uploaded(device, np.exp(-2j * np.pi * (powers % order) / order))


def _uploaded(device: Workspace, x: np.ndarray) -> Tensor:
    return resident(device, np.array([np.real(x), np.imag(x)], np.float32))


@kernel(pure=True)
def _stages(real: Array, imag: Array, turns: Array, *tables: Array) -> list[Array]:
    """One stage of a large radix, as a small one for each table, between two pairs of arrays."""
    row, done, every, rest = axes(*real.shape)
    shape = row.size, every.size, done.size, rest.size
    pairs = [[empty(shape), empty(shape)] for _ in range(2)]
    source: list[Array] | None = None

    def read(at: Any) -> Complex:
        if source:
            return source[0][row, at, done, rest], source[1][row, at, done, rest]
        x = real[row, done, at, rest], imag[row, done, at, rest]
        return x if turns is None else _times(x, (turns[0, done, at], turns[1, done, at]))

    for number, table in enumerate(tables):
        radix, target = table.shape[2] + 1, pairs[number % 2]
        p, k, m = axes(radix, table.shape[1] // radix, every.size // table.shape[1])
        frequency, y = p * k.size + k, read(k * radix * m.size + m)
        for q in range(1, radix):
            root = table[0, frequency, q - 1], table[1, frequency, q - 1]
            y = _times(read((k * radix + q) * m.size + m), root, y)
        for array, part in zip(target, y, strict=True):
            array[row, frequency * m.size + m, done, rest] = part
        source = target
    return pairs[(len(tables) - 1) % 2]


@kernel(pure=True)
def _product(a: Stream, b: Stream, c: Stream, d: Stream) -> Complex:
    return _times((a, b), (c, d))


@kernel(pure=True)
def _padded_product(real: Array, imag: Array, chirp: Array, length: int) -> list[Array]:
    row, n = Axis(len(real)), Axis(length)
    parts = [empty((row.size, length)) for _ in range(2)]
    parts[0][row, n], parts[1][row, n] = _times(
        (real[row, n], imag[row, n]), (chirp[0, n], chirp[1, n])
    )
    return parts


def _times(x: Complex, w: Complex, plus: Complex | None = None) -> Complex:
    real, imag = x[0] * w[0], x[1] * w[0]
    real, imag = (real, imag) if plus is None else (plus[0] + real, plus[1] + imag)
    return real - x[1] * w[1], imag + x[0] * w[1]
