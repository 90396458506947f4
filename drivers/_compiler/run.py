"""One call of a kernel, from the caller's arrays to its results."""

import math
from typing import Any

import numpy as np

from ...rtl._isa import COLUMNS
from .._runtime import Executor
from .element_types import as_elements, stored_type
from .kernel import Argument, Kernel, Scalar, Stream, bind
from .language import Table
from .nodes import Array, MappingError
from .segments import Compiled, compile_kernel, sharing
from .tiles import THREADS, Tiles, segment_job


def run(executor: Executor, kernel: Kernel, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    arrays, constants = bind(kernel, given, named)
    values = {}
    for name, (kind, value) in arrays.items():
        value = _checked(name, kind, value)
        size = len(value) if kind is Table else 0
        values[Argument(name, kind, value.dtype, size)] = value.astype(
            stored_type(value.dtype), copy=False
        )
    shape = _shape(values)
    rows, length = math.prod(shape[:-1]), shape[-1]

    compiled = compile_kernel(kernel, tuple(values), constants, executor.config)
    threads = THREADS * executor.config.units * executor.config.lanes
    is_flat = (
        compiled.is_elementwise
        and 0 < rows < threads
        and all(argument.kind is not Scalar for argument in values)
        and all(array.width for array in compiled.mapping.outputs)
    )
    if is_flat:  # Rows mean nothing to such a kernel, so cut them to keep every unit busy.
        length = -(-rows * length // threads)
        rows = -(-math.prod(shape) // max(length, 1))
    elif rows > 1:
        shared = tuple(
            a.name for a, v in values.items() if a.kind is Stream and v.size == v.shape[-1]
        )
        compiled = sharing(compiled, shared)

    def laid_out(argument: Argument, value: np.ndarray) -> np.ndarray:
        value = value.view(np.uint32)
        if argument.kind is Table:
            return value
        if argument.kind is Scalar:
            return np.broadcast_to(value, shape[:-1]).reshape(rows, 1)
        if argument.name in compiled.common:
            return np.broadcast_to(value.ravel(), length)
        value = np.broadcast_to(value, shape)
        return np.resize(value, (rows, length)) if is_flat else value.reshape(rows, length)

    outputs = compiled.mapping.outputs
    shapes = [shape if array.width else shape[:-1] for array in outputs]
    if rows and length:
        inputs = {argument.array: laid_out(argument, value) for argument, value in values.items()}
        units = _units(compiled, shape, rows)
        found = _run_rows(executor, compiled, inputs, rows=rows, length=length, units=units)
    elif any(map(math.prod, shapes)):
        raise ValueError(f"{compiled.traced.graph.name} has no result for a row of length 0")
    else:
        found = [np.empty(0, np.uint32) for _ in outputs]
    results = tuple(
        bits.ravel()[: math.prod(own)].reshape(own).view(dtype)
        for bits, own, dtype in zip(found, shapes, compiled.traced.dtypes, strict=True)
    )
    return results if compiled.traced.is_tuple else results[0]


def _run_rows(
    executor: Executor,
    compiled: Compiled,
    inputs: dict[Array, np.ndarray],
    *,
    rows: int,
    length: int,
    units: int,
) -> list[np.ndarray]:
    with executor.timing("pack"):
        segments = compiled.segments(length)
        chunks = -(-length // min(segment.most_trips for segment in segments))
        trips = -(-length // chunks)
        trips += -trips % COLUMNS if chunks > 1 else 0  # So that common chunks are whole beats.
        tiles = Tiles(-(-rows // (THREADS * units)), units, length, trips)
        buffers = {
            array: (tiles.pack_common if array.name in compiled.common else tiles.pack)(
                value, array
            )
            for array, value in inputs.items()
        }
    for segment in segments:
        tables = tuple(compiled.common.get(array.name, 0) for array in segment.loads)
        job = segment_job(segment, tiles, tables, executor.config)
        output = executor.run(job, [buffers[array] for array in segment.loads]).copy()
        for array in segment.drains:
            buffers[array], output = np.split(output, [8 * tiles.words(array)])
    with executor.timing("unpack"):
        return [tiles.unpack(buffers[array], array, rows) for array in compiled.mapping.outputs]


def _units(compiled: Compiled, shape: tuple[int, ...], rows: int) -> int:
    config = compiled.config
    if not compiled.line_origin:
        return min(config.units, -(-rows // (THREADS * config.lanes)))
    units = shape[-2] if len(shape) > 1 else 1
    if units > config.units:
        raise MappingError(
            f"out of units at {compiled.line_origin}: `upstream` lays {units} rows along a line"
            f" of {config.units}; use more units, or fewer rows on the last axis but one"
        )
    return units


def _checked(name: str, kind: type, value: Any) -> np.ndarray:
    value = as_elements(name, value)
    if kind is Table and (value.ndim != 1 or not value.size):
        raise ValueError(f"the table {name} must be a row of values, not of shape {value.shape}")
    return np.atleast_1d(value) if kind is Stream else value


def _shape(values: dict[Argument, np.ndarray]) -> tuple[int, ...]:
    """The rows' shape and then their length, which every stream and scalar broadcasts to."""
    shapes = {
        argument.name: value.shape + (1,) * (argument.kind is Scalar)
        for argument, value in values.items()
        if argument.kind is not Table
    }
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"these rows do not broadcast together: {shapes}") from None
