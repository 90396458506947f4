"""A kernel as its user writes it: a function whose annotations say what each argument is."""

import functools
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..mapper._graph import Array, Graph
from ..mapper._language import Table, Value, node_of, read


class Stream(Value):
    """An argument `[..., length]`. The kernel sees each of a row's elements in turn."""


class Scalar(Value):
    """An argument `[...]`, with one value for each row."""


class Argument(NamedTuple):
    name: str
    kind: type  # `Stream`, `Scalar` or `Table`.
    is_float: bool

    @property
    def array(self) -> Array:
        return Array(self.name, int(self.kind is Stream))


@dataclass(frozen=True, eq=False)
class Traced:
    graph: Graph
    are_floats: tuple[bool, ...]
    is_tuple: bool


class Kernel:
    """What `kernel` makes of a function. Inside another kernel, it is still that function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._signature = inspect.signature(function, eval_str=True)
        parameters = self._signature.parameters.values()
        self._kinds = {
            p.name: p.annotation for p in parameters if p.annotation in (Stream, Scalar, Table)
        }
        if not {Stream, Scalar} & set(self._kinds.values()):
            raise ValueError(f"{function.__name__} needs an argument annotated Stream or Scalar")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._function(*arguments, **named)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Make `function` a kernel for `Device.run`. It describes one row, and returns its results.

    Annotate each array as `Stream`, `Scalar` or `Table`. Any other argument is a constant.
    """
    return Kernel(function)


def bind(
    kernel: Kernel, arguments: tuple[Any, ...], named: dict[str, Any]
) -> tuple[dict[str, tuple[type, Any]], tuple[tuple[str, Hashable], ...]]:
    """Each array's kind and value, and the constants."""
    if not isinstance(kernel, Kernel):
        raise ValueError(f"{kernel!r} is not a kernel; decorate its function with @kernel")
    try:
        bound = kernel._signature.bind(*arguments, **named)
    except TypeError as error:
        raise ValueError(f"{kernel._function.__name__}: {error}") from None
    bound.apply_defaults()
    values = dict(bound.arguments)
    arrays = {name: (kind, values.pop(name)) for name, kind in kernel._kinds.items()}
    for name, value in values.items():
        if not isinstance(value, Hashable):
            raise ValueError(f"{name} is not a constant; annotate it as Stream, Scalar or Table")
    return arrays, tuple(values.items())


def trace(
    kernel: Kernel, arguments: tuple[Argument, ...], constants: tuple[tuple[str, Hashable], ...]
) -> Traced:
    values = {
        each.name: (Table if each.kind is Table else read)(each.array, is_float=each.is_float)
        for each in arguments
    }
    result = kernel(**values, **dict(constants))
    results = result if isinstance(result, tuple) else (result,)
    if not results or not all(isinstance(each, Value | float | int) for each in results):
        raise ValueError(f"{kernel._function.__name__} must return a value or a tuple of values")
    nodes, are_floats = zip(*map(node_of, results), strict=True)
    return Traced(Graph(kernel._function.__name__, nodes), are_floats, isinstance(result, tuple))
