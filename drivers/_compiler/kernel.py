"""A kernel as its user writes it: a function whose annotations say what each argument is."""

import functools
import inspect
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from .arrays import Array, Output, Table, Words, axes, empty
from .indexing import Axis, Ref, as_index
from .language import Value, node_of
from .nodes import varies
from .tracing import Declared, Traced, Tracer, tracing

_NUMERIC = (int, float, np.generic, tuple)


class Stream(Value):
    """An argument `[..., length]`. The kernel sees each of a row's elements in turn."""


class Scalar(Value):
    """An argument `[...]`, with one value for each row."""


class Parameter(NamedTuple):
    """An operand as the kernel gets it. Streams and scalars are broadcast already."""

    name: str
    kind: type
    shape: tuple[int, ...]
    dtype: np.dtype


class Kernel:
    """What `kernel` makes of a function. Inside another kernel, it is still that function."""

    def __init__(self, function: Callable[..., Any], *, pure: bool = False) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self.is_pure = pure
        self.name = function.__name__
        self.origin = (
            f"{Path(function.__code__.co_filename).name}:{function.__code__.co_firstlineno}"
        )
        self.signature = inspect.signature(function, eval_str=True)
        kinds = (Stream, Scalar, Table, Array, Words, Output)
        parameters = self.signature.parameters.values()
        self.kinds: dict[str, type] = {
            p.name: p.annotation for p in parameters if p.annotation in kinds
        }
        if not set(self.kinds.values()) - {Table}:
            raise ValueError(f"{self.name} needs an argument annotated Stream, Scalar or Array")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._function(*arguments, **named)


@overload
def kernel(function: Callable[..., Any]) -> Kernel: ...
@overload
def kernel(*, pure: bool) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, *, pure: bool = False) -> Any:
    """Make `function` a kernel for `Device.run`.

    Annotate each array as `Stream`, `Scalar`, `Table`, `Array` or `Words`. Any other argument is a
    constant. A `pure` kernel reads no variable that changes, and its constants are immutable, so it
    is traced once for each set of shapes and constants.
    """
    return functools.partial(Kernel, pure=pure) if function is None else Kernel(function, pure=pure)


def bind(
    kernel: Kernel, arguments: tuple[Any, ...], named: dict[str, Any]
) -> tuple[dict[str, tuple[type, Any]], dict[str, Any]]:
    """Each array's kind and value, and the constants. `*xs` gives arrays `xs[0]`, `xs[1]`..."""
    if not isinstance(kernel, Kernel):
        raise ValueError(f"{kernel!r} is not a kernel; decorate its function with @kernel")
    values, arrays, constants = (*arguments, *named.values()), {}, {}
    for name, kind, source in _sources(kernel, len(arguments), tuple(named)):
        value = _taken(source, values)
        if kind is None or (value is None and kind in (Array, Words) and name in kernel.kinds):
            constants[name] = value  # An array that is None is an optional one.
        else:
            arrays[name] = kind, value
    return arrays, constants


class _Default(NamedTuple):
    value: Any


@functools.lru_cache(maxsize=2048)
def _sources(
    kernel: Kernel, count: int, names: tuple[str, ...]
) -> tuple[tuple[str, type | None, Any], ...]:
    """For one form of call: each parameter's name and kind, and which arguments it takes."""
    try:
        bound = kernel.signature.bind(*range(count), **{x: n for n, x in enumerate(names, count)})
    except TypeError as error:
        raise ValueError(f"{kernel.name}: {error}") from None
    given = set(bound.arguments)
    bound.apply_defaults()
    found = []
    for name, source in bound.arguments.items():
        if name in kernel.kinds and _is_variadic(kernel, name):
            found += ((f"{name}[{n}]", kernel.kinds[name], each) for n, each in enumerate(source))
        else:
            found.append(
                (name, kernel.kinds.get(name), source if name in given else _Default(source))
            )
    return tuple(found)


def _taken(source: Any, values: tuple[Any, ...]) -> Any:
    if isinstance(source, int):
        return values[source]
    if isinstance(source, _Default):
        return source.value
    if isinstance(source, dict):
        return {name: values[place] for name, place in source.items()}
    return tuple(values[place] for place in source)


def trace(
    kernel: Kernel, parameters: tuple[Parameter, ...], constants: Mapping[str, Any]
) -> Traced:
    """Unless it is pure, run its function anew: a global or a closure may have changed."""
    if not kernel.is_pure:
        return _trace(kernel, parameters, constants)
    # Numbers that are equal may trace differently, as 0, 0.0 and -0.0 do.
    texts = tuple([repr(x) for x in constants.values() if isinstance(x, _NUMERIC)])
    try:
        hash(items := tuple(constants.items()))
    except TypeError as error:
        raise ValueError(
            f"{kernel.name} is pure, so its constants must be immutable: {error}"
        ) from None
    return _trace_once(kernel, parameters, items, texts)


@functools.lru_cache(maxsize=2048)
def _trace_once(
    kernel: Kernel,
    parameters: tuple[Parameter, ...],
    constants: tuple[tuple[str, Any], ...],
    _: object,
) -> Traced:
    return _trace(kernel, parameters, dict(constants))


def _trace(
    kernel: Kernel, parameters: tuple[Parameter, ...], constants: Mapping[str, Any]
) -> Traced:
    with tracing() as tracer:
        rows = _row_axes(tracer, parameters)
        values: dict[str, Any] = {name: () for name in kernel.kinds if _is_variadic(kernel, name)}
        for name, kind, shape, dtype in parameters:
            declared = Declared(name, shape, dtype)
            number = tracer.arrays.declare(declared)
            if kind in (Stream, Scalar):
                value = Array(number, declared)[rows[: len(shape)]]
            else:
                value = kind(number, declared, is_writable=kind is Output)
            name = name.partition("[")[0]
            values[name] = (*values[name], value) if _is_variadic(kernel, name) else value
        bound = kernel.signature.bind_partial()
        bound.arguments.update({**values, **constants})
        returned = kernel(*bound.args, **bound.kwargs)

        is_tuple = isinstance(returned, tuple | list)
        results = list(returned) if is_tuple else [returned]
        if returned is None and any(each.kind is Output for each in parameters):
            results, is_tuple = [], True
        elif not results or not all(_is_result(each, rows, len(parameters)) for each in results):
            what = (
                "a value or a tuple of values" if rows else "arrays that it has made with empty()"
            )
            raise ValueError(f"{kernel.name} must return {what}")
        arrays = [x if isinstance(x, Array) else _as_rows(x, rows, tracer, kernel) for x in results]
        numbers = tuple(array.number for array in arrays)
        return Traced(
            *(kernel.name, tuple(tracer.arrays), len(parameters), numbers, is_tuple, tracer.macs),
            assignments=tuple(tracer.assignments),
        )


def _row_axes(tracer: Tracer, parameters: tuple[Parameter, ...]) -> tuple[Axis, ...]:
    shapes = [each.shape for each in parameters if each.kind is Stream]
    shapes += ((*each.shape, 1) for each in parameters if each.kind is Scalar)
    if not shapes:
        return ()
    rows = axes(*shapes[0])
    tracer.line, tracer.row = (Axis(1), *rows)[-2:]
    return rows


def _is_result(result: Any, rows: tuple[Axis, ...], operands: int) -> bool:
    if isinstance(result, Array):
        return result.number >= operands
    return bool(rows) and isinstance(result, Value | Real | np.bool_)


def _as_rows(value: Any, rows: tuple[Axis, ...], tracer: Tracer, kernel: Kernel) -> Array:
    """A value that changes from trip to trip has the rows' length."""
    node, dtype = node_of(value)
    own = rows if varies(node, rows[-1]) else rows[:-1]
    array = empty(tuple(axis.size for axis in own), dtype)
    tracer.assign(Ref(array.number, tuple(map(as_index, own))), node, kernel.origin)
    return array


def _is_variadic(kernel: Kernel, name: str) -> bool:
    return kernel.signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
