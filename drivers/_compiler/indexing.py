"""How a kernel walks its arrays: axes, sums of them, and the elements that those name."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# A trace counts its own axes from 0, so that it is the same each time.
AXIS_NUMBERS = ContextVar[Iterator[int]]("axis numbers", default=itertools.count(1 << 32))  # noqa: B039


class _Linear:
    __array_ufunc__ = None  # So that a NumPy integer on the left defers to the methods below.

    def __add__(self, other: "Axis | Index | int") -> "Index":
        if not isinstance(other, _Linear | int | np.integer):
            return NotImplemented
        a, b = as_index(self), as_index(other)
        terms = dict(a.terms)
        for axis, factor in b.terms:
            terms[axis] = terms.get(axis, 0) + factor
        return Index.of(terms, a.offset + b.offset)

    def __mul__(self, factor: int) -> "Index":
        if not isinstance(factor, int | np.integer):
            return NotImplemented
        index, factor = as_index(self), int(factor)
        return Index.of({axis: own * factor for axis, own in index.terms}, index.offset * factor)

    def __sub__(self, other: "Axis | Index | int") -> "Index":
        return self + other * -1

    def __rsub__(self, other: int) -> "Index":
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True, order=True)
class Axis(_Linear):
    """A loop from 0 to `size - 1`. Add axes and multiply them by integers to index an array."""

    size: int
    number: int = field(default_factory=lambda: next(AXIS_NUMBERS.get()), kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.size, int | np.integer) or self.size < 0:
            raise ValueError(f"an axis's size must be an integer from 0, not {self.size!r}")
        object.__setattr__(self, "size", int(self.size))

    def __hash__(self) -> int:
        return self.number


Terms = tuple[tuple[Axis, int], ...]


@dataclass(frozen=True)
class Index(_Linear):
    """`offset`, plus each axis times its factor. The largest factor comes first."""

    terms: Terms = ()
    offset: int = 0

    @classmethod
    def of(cls, terms: Mapping[Axis, int], offset: int) -> "Index":
        ranked = sorted(terms.items(), key=lambda term: -term[1])
        return cls(tuple(term for term in ranked if term[1]), offset)

    @property
    def highest(self) -> int:
        return self.offset + sum(factor * (axis.size - 1) for axis, factor in self.terms)

    def substituted(self, values: Mapping[Axis, "Axis | Index | int"]) -> "Index":
        terms = (values.get(axis, axis) * factor for axis, factor in self.terms)
        return as_index(sum(terms, Index((), self.offset)))


def as_index(value: _Linear | int | np.integer) -> Index:
    if isinstance(value, Axis):
        return Index(((value, 1),))
    return value if isinstance(value, Index) else Index((), int(value))  # pyright: ignore[reportArgumentType]


class Ref(NamedTuple):
    """An element of the array with that number. A value, not an axis, indexes any `looked_up`."""

    array: int
    indices: tuple[Index, ...]
    looked_up: int | None = None  # A dimension.

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(dict.fromkeys(axis for index in self.indices for axis, _ in index.terms))

    def substituted(self, values: Mapping[Axis, Axis | Index | int]) -> "Ref":
        return self._replace(indices=tuple(index.substituted(values) for index in self.indices))

    def renamed(self, arrays: Mapping[int, int], axes: Mapping[Axis, Axis]) -> "Ref":
        indices = (
            Index(tuple((axes.get(axis, axis), n) for axis, n in index.terms), index.offset)
            for index in self.indices
        )
        return Ref(arrays.get(self.array, self.array), tuple(indices), self.looked_up)


class Layout(NamedTuple):
    """An array in memory. Strides are in bytes, and each row's last element lacks `tail` bytes."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    tail: int = 0

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def dense(cls, dtype: np.dtype, shape: tuple[int, ...]) -> "Layout":
        strides = (dtype.itemsize * math.prod(shape[n + 1 :]) for n in range(len(shape)))
        return cls(dtype, shape, tuple(strides))

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, self.dense(*self[:2]).strides, strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in pairs)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
