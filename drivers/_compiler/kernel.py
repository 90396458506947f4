"""A kernel as its user writes it: a function whose annotations say what each argument is."""

import functools
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .language import Table, Value, node_of, read
from .nodes import Array, Graph, signature


class Stream(Value):
    """An argument `[..., length]`. The kernel sees each of a row's elements in turn."""


class Scalar(Value):
    """An argument `[...]`, with one value for each row."""


class Argument(NamedTuple):
    name: str
    kind: type  # `Stream`, `Scalar` or `Table`.
    dtype: np.dtype  # An element type.
    size: int = 0  # Of a table.

    @property
    def array(self) -> Array:
        return Array(self.name, int(self.kind is Stream))

    def value(self) -> Value | Table:
        if self.kind is Table:
            return Table(self.array, self.size, self.dtype)
        return read(self.array, dtype=self.dtype)


@dataclass(frozen=True)
class Traced:
    """Two are equal if they compute the same, so one's mapping serves the other."""

    graph: Graph = field(compare=False)
    structure: Hashable = field(repr=False)
    dtypes: tuple[np.dtype, ...]  # Of the results.
    is_tuple: bool


class Kernel:
    """What `kernel` makes of a function. Inside another kernel, it is still that function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self.name = function.__name__
        self.origin = (
            f"{Path(function.__code__.co_filename).name}:{function.__code__.co_firstlineno}"
        )
        self.signature = inspect.signature(function, eval_str=True)
        parameters = self.signature.parameters.values()
        self.kinds: dict[str, type] = {
            p.name: p.annotation for p in parameters if p.annotation in (Stream, Scalar, Table)
        }
        if not {Stream, Scalar} & set(self.kinds.values()):
            raise ValueError(f"{self.name} needs an argument annotated Stream or Scalar")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._function(*arguments, **named)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make `function` a kernel for `Device.run`. It describes one row, and returns its results.

    Annotate each array as `Stream`, `Scalar` or `Table`. Any other argument is a constant.
    """
    return Kernel(function)


def bind(
    kernel: Kernel, arguments: tuple[Any, ...], named: dict[str, Any]
) -> tuple[dict[str, tuple[type, Any]], dict[str, Any]]:
    """Each array's kind and value, and the constants. `*xs` gives arrays `xs[0]`, `xs[1]`..."""
    if not isinstance(kernel, Kernel):
        raise ValueError(f"{kernel!r} is not a kernel; decorate its function with @kernel")
    try:
        bound = kernel.signature.bind(*arguments, **named)
    except TypeError as error:
        raise ValueError(f"{kernel.name}: {error}") from None
    bound.apply_defaults()
    arrays, constants = {}, {}
    for name, value in bound.arguments.items():
        if name not in kernel.kinds:
            constants[name] = value
        elif _is_variadic(kernel, name):
            arrays |= {f"{name}[{n}]": (kernel.kinds[name], each) for n, each in enumerate(value)}
        else:
            arrays[name] = kernel.kinds[name], value
    return arrays, constants


def trace(kernel: Kernel, arguments: tuple[Argument, ...], constants: dict[str, Any]) -> Traced:
    """Run its function anew, since a global, a closure or a constant may have changed."""
    values = dict(constants)
    for name in kernel.kinds:
        own = tuple(each.value() for each in arguments if each.name.partition("[")[0] == name)
        values[name] = own if _is_variadic(kernel, name) else own[0]
    bound = kernel.signature.bind_partial()
    bound.arguments.update(values)
    result = kernel(*bound.args, **bound.kwargs)
    is_tuple = isinstance(result, tuple | list)
    results = result if is_tuple else (result,)
    if not results or not all(isinstance(each, Value | Real | np.bool_) for each in results):
        raise ValueError(f"{kernel.name} must return a value or a tuple of values")
    nodes, dtypes = zip(*map(node_of, results), strict=True)
    structure = kernel.name, kernel.origin, signature(nodes)
    return Traced(Graph(kernel.name, nodes, kernel.origin), structure, dtypes, is_tuple)


def _is_variadic(kernel: Kernel, name: str) -> bool:
    return kernel.signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
