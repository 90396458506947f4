"""Arrays in device memory."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from .._runtime import Buffer
from . import tensor_kernels
from .element_types import as_stored, tensor_type, unmasked
from .views import Strided

if TYPE_CHECKING:
    from .workspace import Workspace


@dataclass(frozen=True, eq=False)
class Claim:
    """What the views of one buffer share. Once it is gone, only pending work reads that."""

    workspace: "Workspace"
    buffer: Buffer


def _binary(function: np.ufunc, *, reflected: bool = False) -> Any:
    def method(self: "Tensor", other: Any) -> "Tensor":
        if other is None or isinstance(other, str):
            return NotImplemented
        return self._apply(function, *((other, self) if reflected else (self, other)))

    return method


def _in_place(function: np.ufunc) -> Any:
    def method(self: "Tensor", other: Any) -> "Tensor":
        result = self._apply(function, self, other)
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"a tensor of {self.dtype} cannot take a result of {result.dtype}")
        self[...] = result
        return self

    return method


def _forms(function: np.ufunc) -> tuple[Any, Any, Any]:
    return _binary(function), _binary(function, reflected=True), _in_place(function)


class Tensor:
    """An array in device memory. Its views and operators are NumPy's.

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

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __copy__(self) -> "Tensor":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "Tensor":
        return self.copy()

    def __reduce__(self) -> Any:
        raise TypeError("a tensor cannot leave its device; pickle np.asarray of it")

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a tensor is in device memory, so an array of it is always a copy")
        return np.asarray(self.claim.workspace.read(self), dtype)

    def item(self) -> Any:
        return np.asarray(self).item()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> "Tensor":
        return self._rearranged(np.ndarray.squeeze, axis)

    def ravel(self) -> "Tensor":
        return (self if self.strided.layout.is_dense else self.copy()).reshape(-1)

    def transpose(self, *axes: Any) -> "Tensor":
        return self._rearranged(np.ndarray.transpose, *axes)

    def swapaxes(self, first: int, second: int) -> "Tensor":
        return self._rearranged(np.ndarray.swapaxes, first, second)

    def broadcast_to(self, shape: tuple[int, ...]) -> "Tensor":
        if shape == self.shape:
            return self
        try:
            return self._rearranged(np.broadcast_to, shape)
        except ValueError:
            raise ValueError(f"the shape {self.shape} does not broadcast to {shape}") from None

    def view(self, dtype: Any) -> "Tensor":
        """The same bytes as another type of at most 32 bits."""
        if tensor_type("a view", dtype) != np.dtype(dtype):
            raise ValueError(f"a tensor's elements have at most 32 bits, unlike {np.dtype(dtype)}")
        return self._rearranged(np.ndarray.view, np.dtype(dtype))

    def reshape(self, *shape: Any, order: str = "C") -> "Tensor":
        """A view if the strides allow one, and otherwise a copy."""
        if order != "C":
            raise ValueError(f"a tensor is reshaped in the order 'C', not {order!r}")
        try:
            return self._rearranged(_reshaped, *shape)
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
        steps = zip(view.shape, view.strides, strict=True)
        if view.size and any(size > 1 and not stride for size, stride in steps):
            raise ValueError("a broadcast view cannot be assigned to")
        workspace, shape = self.claim.workspace, view.shape
        if indices is not None:
            shape = (*shape[:dimension], *indices.shape, *shape[dimension + 1 :])
        if not isinstance(value, Tensor):
            typed = np.empty(np.shape(value), self.dtype)
            typed[...] = value
            value = workspace.tensor(typed, may_stream=True)
        elif value.claim is self.claim:
            if indices is None and value.strided == view.strided:  # As `x[key] += y` ends.
                return
            value = value.copy()  # The two may overlap, and tiles run in any order.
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

    __add__, __radd__, __iadd__ = _forms(np.add)
    __sub__, __rsub__, __isub__ = _forms(np.subtract)
    __mul__, __rmul__, __imul__ = _forms(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _forms(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _forms(np.floor_divide)
    __mod__, __rmod__, __imod__ = _forms(np.remainder)
    __and__, __rand__, __iand__ = _forms(np.bitwise_and)
    __or__, __ror__, __ior__ = _forms(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _forms(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _forms(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _forms(np.right_shift)
    __lt__, __le__, __eq__ = _binary(np.less), _binary(np.less_equal), _binary(np.equal)
    __gt__, __ge__, __ne__ = _binary(np.greater), _binary(np.greater_equal), _binary(np.not_equal)
    __hash__ = object.__hash__

    def __neg__(self) -> "Tensor":
        return self._apply(np.negative, self)

    def __abs__(self) -> "Tensor":
        return self._apply(np.absolute, self)

    def __invert__(self) -> "Tensor":
        return self._apply(np.invert, self)

    def _apply(self, function: np.ufunc, *operands: Any) -> "Tensor":
        """NumPy chooses the types. A number goes as data, so that one plan serves for any."""
        values = [
            x if isinstance(x, Tensor) or type(x) in (int, float) else unmasked("an operand", x)
            for x in operands
        ]
        kinds = (type(x) if isinstance(x, int | float) else x.dtype for x in values)
        *wanted, result = function.resolve_dtypes((*kinds, None))
        is_exact = result == np.bool_ and wanted[0].kind in "iu"  # Compared by value.
        arrays = [
            as_stored("an operand", np.asarray(x, _widest(x) if is_exact else dtype))
            if isinstance(x, int | float)
            else x
            for x, dtype in zip(values, wanted, strict=True)
        ]
        shapes = dict.fromkeys(x.shape for x in arrays)
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else arrays[0].shape
        arrays = [
            x.broadcast_to(shape) if isinstance(x, Tensor) else np.broadcast_to(x, shape)
            for x in (x if isinstance(x, Tensor) else as_stored("an operand", x) for x in arrays)
        ]
        as_floats, dtype = wanted[0].kind == "f", tensor_type("a result", result)
        return self.claim.workspace.run(tensor_kernels.apply, function, as_floats, dtype, *arrays)

    def _rearranged(self, function: Callable[..., np.ndarray], *arguments: Any) -> "Tensor":
        return Tensor(self.claim, self.strided.rearranged(function, *arguments))

    def _view(self, change: Callable[[np.ndarray], np.ndarray]) -> "Tensor":
        return Tensor(self.claim, self.strided.changed(change))

    def _select(self, key: Any) -> tuple["Tensor", Any, int]:
        """The view that the plain indices give, and any array of indices with its dimension."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if any(isinstance(part, bool | np.bool_) for part in parts):
            raise ValueError("a tensor's indices must be integers, not bool")
        parts = [
            operator.index(p) if isinstance(p, np.ndarray) and not p.ndim else p for p in parts
        ]
        kinds = Tensor, np.ndarray, list, tuple, range
        arrays = [n for n, part in enumerate(parts) if isinstance(part, kinds)]
        parts += [] if any(part is Ellipsis for part in parts) else [Ellipsis]
        if not arrays:
            return self._view(lambda x: x[tuple(parts)]), None, 0

        place, integers = arrays[0], [n for n, p in enumerate(parts) if isinstance(p, Integral)]
        chosen = sorted([place, *integers])
        if len(arrays) > 1 or chosen[-1] - chosen[0] >= len(chosen):
            raise ValueError("a tensor takes one array of indices, with any integers next to it")
        indices, parts[place] = parts[place], slice(None)
        view = self._view(lambda x: x[tuple(parts)])
        is_late = any(part is Ellipsis for part in parts[:place])
        dimension = view.ndim - len(parts) + chosen[-1] if is_late else chosen[0]
        if not isinstance(indices, Tensor):
            indices = np.asarray(indices, None if np.size(indices) else int)
            size = view.shape[dimension]
            if indices.dtype.kind in "iu" and ((indices < -size) | (indices >= size)).any():
                raise IndexError(f"an index is outside a dimension of {size}")
        return view, indices, dimension


def _reshaped(array: np.ndarray, *shape: Any) -> np.ndarray:
    return array.reshape(*shape, copy=False)


def _widest(number: float) -> type:
    return np.uint64 if number >= 2**31 else np.int64
