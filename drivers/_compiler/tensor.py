"""Arrays in device memory."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._runtime import Buffer
from . import tensor_kernels
from .element_types import as_stored, tensor_type
from .views import Strided

if TYPE_CHECKING:
    from .workspace import Workspace


@dataclass(frozen=True, eq=False)
class Claim:
    """What the views of one buffer share. Once it is gone, only pending work reads that."""

    workspace: "Workspace"
    buffer: Buffer


def _binary(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: "Tensor", other: Any) -> "Tensor":
        other = other if isinstance(other, Tensor) else as_stored("an operand", other)
        as_floats = function is operator.truediv or "f" in (self.dtype.kind, other.dtype.kind)
        pair = (other, self) if reflected else (self, other)
        return self.claim.workspace.run(tensor_kernels.arithmetic, *pair, function, as_floats)

    return method


class Tensor:
    """An array in device memory. Slices and reshapes are views, as in NumPy.

    Work on it is only recorded, until `np.asarray` reads a tensor or the device is synchronised.
    """

    __array_priority__ = 100  # An array on the left of an operator defers to the methods below.

    def __init__(self, claim: Claim, strided: Strided) -> None:
        self.claim = claim
        self.strided = strided

    @property
    def shape(self) -> tuple[int, ...]:
        return self.strided.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.strided.layout.dtype

    @property
    def strides(self) -> tuple[int, ...]:
        return self.strided.layout.strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.strided.layout.nbytes

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a tensor is in device memory, so an array of it is always a copy")
        return np.asarray(self.claim.workspace.read(self), dtype)

    def transpose(self, *axes: Any) -> "Tensor":
        return self._view(lambda x: x.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> "Tensor":
        return self._view(lambda x: x.swapaxes(first, second))

    def broadcast_to(self, shape: tuple[int, ...]) -> "Tensor":
        return self if shape == self.shape else self._view(lambda x: np.broadcast_to(x, shape))

    def view(self, dtype: Any) -> "Tensor":
        """The same bytes as another type of at most 32 bits."""
        if tensor_type("a view", dtype) != np.dtype(dtype):
            raise ValueError(f"a tensor's elements have at most 32 bits, unlike {np.dtype(dtype)}")
        return self._view(lambda x: x.view(dtype))

    def reshape(self, *shape: Any) -> "Tensor":
        """A view if the strides allow one, and otherwise a copy."""
        try:
            return self._view(lambda x: x.reshape(*shape, copy=False))
        except ValueError:
            if self.strided.layout.is_dense:
                raise
        return self.copy().reshape(*shape)

    def copy(self) -> "Tensor":
        return self.astype(self.dtype)

    def astype(self, dtype: Any) -> "Tensor":
        may_stream = self.claim.buffer.may_stream
        target = self.claim.workspace.empty(self.shape, dtype, may_stream=may_stream)
        self.claim.workspace.run(tensor_kernels.assign, target, self)
        return target

    def __getitem__(self, key: Any) -> "Tensor":
        view, indices, dimension = self._select(key)
        if indices is None:
            return view
        return self.claim.workspace.run(tensor_kernels.take, view, indices, dimension)

    def __setitem__(self, key: Any, value: Any) -> None:
        view, indices, dimension = self._select(key)
        if any(
            size > 1 and not stride for size, stride in zip(view.shape, view.strides, strict=True)
        ):
            raise ValueError("a broadcast view cannot be assigned to")
        workspace, shape = self.claim.workspace, view.shape
        if indices is not None:
            shape = (*shape[:dimension], *indices.shape, *shape[dimension + 1 :])
        if not isinstance(value, Tensor):
            typed = np.empty(np.shape(value), self.dtype)
            typed[...] = value
            value = workspace.tensor(typed, may_stream=True)
        elif value.claim is self.claim:  # The two may overlap, and tiles run in any order.
            value = value.copy()
        while value.ndim > len(shape) and value.shape[0] == 1:
            value = value[0]
        value = value.broadcast_to(shape)
        if indices is None:
            workspace.run(tensor_kernels.assign, view, value)
            return
        dense = view if view.strided.layout.is_dense else view.copy()
        workspace.run(tensor_kernels.put, dense, indices, value, dimension)
        if dense is not view:
            workspace.run(tensor_kernels.assign, view, dense)

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, reflected=True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, reflected=True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, reflected=True)
    __truediv__ = _binary(operator.truediv)
    __rtruediv__ = _binary(operator.truediv, reflected=True)

    def __neg__(self) -> "Tensor":
        return self * -1

    def __iadd__(self, other: Any) -> "Tensor":
        return self._become(self + other)

    def __isub__(self, other: Any) -> "Tensor":
        return self._become(self - other)

    def __imul__(self, other: Any) -> "Tensor":
        return self._become(self * other)

    def __itruediv__(self, other: Any) -> "Tensor":
        return self._become(self / other)

    def _become(self, value: "Tensor") -> "Tensor":
        if value.dtype.kind == "f" != self.dtype.kind:
            raise ValueError(f"the result is a float, which a tensor of {self.dtype} cannot take")
        self[...] = value
        return self

    def _view(self, change: Callable[[np.ndarray], np.ndarray]) -> "Tensor":
        return Tensor(self.claim, self.strided.changed(change))

    def _select(self, key: Any) -> tuple["Tensor", Any, int]:
        """The view that the plain indices give, and any array of indices with its dimension."""
        parts = list(key) if isinstance(key, tuple) else [key]
        arrays = [
            n
            for n, part in enumerate(parts)
            if isinstance(part, Tensor | list | tuple) or np.ndim(part)
        ]
        if any(isinstance(part, bool | np.bool_) for part in parts):
            raise ValueError("a tensor's indices must be integers, not bool")
        if len(arrays) > 1 or (arrays and any(isinstance(p, int | np.integer) for p in parts)):
            raise ValueError("a tensor takes one array of indices, and only slices beside it")
        parts = [
            operator.index(p) if isinstance(p, np.ndarray) and not p.ndim else p for p in parts
        ]
        indices, dimension = None, 0
        if arrays:
            indices, parts[arrays[0]] = parts[arrays[0]], slice(None)
        whole = parts if any(part is Ellipsis for part in parts) else [*parts, Ellipsis]
        view = self._view(lambda x: x[tuple(whole)])
        if arrays:
            is_late = any(part is Ellipsis for part in parts[: arrays[0]])
            dimension = view.ndim - len(parts) + arrays[0] if is_late else arrays[0]
            if not isinstance(indices, Tensor):
                indices, size = (
                    np.asarray(indices, None if np.size(indices) else int),
                    view.shape[dimension],
                )
                if indices.size and not -size <= indices.min() <= indices.max() < size:
                    raise IndexError(f"an index is outside a dimension of {size}")
        return view, indices, dimension
