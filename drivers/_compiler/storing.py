"""Graphs as plain data, and back. Reading builds only the classes that a `Graph`'s fields name."""

import dataclasses
import enum
import functools
import math
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from .._runtime import MOST_BYTES
from .element_types import tensor_type
from .graph import Graph, given_arrays
from .nodes import Carry, Node, free_axes, in_order, operands
from .tracing import Traced

MOST_POINTS = 1 << 40  # Of one statement's loops.
_MOST_DIMENSIONS = 32
_MOST_LETTERS = 4096


def graphs_as_data(graphs: Sequence[Graph]) -> dict[str, Any]:
    """Each of `records` is a kind and its fields, which name other records by their places."""
    writer = _Writer()
    roots = [writer.value(graph, Graph) for graph in graphs]
    kinds = {name: list(_fields(_kinds()[name])) for name, *_ in writer.records}
    return {"kinds": kinds, "records": writer.records, "graphs": roots}


def graphs_from_data(data: Any) -> list[Graph]:
    """Raises `ValueError` with the cause."""
    try:
        reader = _Reader(data["kinds"])
        for record in data["records"]:
            reader.add(*record)
        return [reader.value(root, Graph) for root in data["graphs"]]
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("a graph is malformed") from error


class _Writer:
    def __init__(self) -> None:
        self.records: list[list[Any]] = []
        self._places: dict[tuple[type, Any], int] = {}

    def value(self, value: Any, hint: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, enum.Enum):
            return value.name
        if type(value).__name__ in _kinds():
            if isinstance(value, Node):
                self._add_nodes(value)
            return self._place(value)
        if isinstance(value, tuple | frozenset):
            items = sorted(value) if isinstance(value, frozenset) else value
            return list(map(self.value, items, _item_hints(_alternatives(hint)[0], len(items))))
        return value.name if isinstance(value, np.dtype) else _alternatives(hint)[0](value)

    def _place(self, record: Any) -> int:
        if (place := self._places.get(key := (type(record), record))) is None:
            fields = [
                self.value(None if name == "update" else getattr(record, name), hint)
                for name, hint in _fields(type(record)).items()
            ]
            place = self._places[key] = len(self.records)
            self.records.append([type(record).__name__, *fields])
        return place

    def _add_nodes(self, root: Node) -> None:
        """Without recursion, since a kernel may be a chain of thousands."""
        if (type(root), root) in self._places:
            return
        nodes = in_order([root], lambda n: () if (type(n), n) in self._places else operands(n))
        places = [self._place(node) for node in nodes]
        for node, place in zip(nodes, places, strict=True):
            if isinstance(node, Carry):
                column = 1 + list(_fields(Carry)).index("update")
                self.records[place][column] = self._place(node.update)


class _Reader:
    def __init__(self, names: dict[str, list[str]]) -> None:
        self._names = names
        self._records: list[Any] = []
        self._waiting: dict[int, list[Carry]] = {}  # For their updates, which may come later.

    def add(self, name: str, *values: Any) -> None:
        kind = _kinds()[name]
        given = dict(zip(self._names[name], values, strict=True))
        update = given.pop("update") if kind is Carry else None
        record = kind(**{key: self.value(x, _fields(kind)[key]) for key, x in given.items()})
        self._records.append(record)
        if update is not None:
            self._waiting.setdefault(max(update, len(self._records) - 1), []).append(record)
            record.update = update
        for carry in self._waiting.pop(len(self._records) - 1, ()):
            carry.update = self.value(carry.update, Node)
        if isinstance(record, Traced):
            _check_kernel(record)
        elif isinstance(record, Graph):
            _check_graph(record)

    def value(self, data: Any, hint: Any) -> Any:
        return None if data is None and NoneType in get_args(hint) else self._present(data, hint)

    def _present(self, data: Any, hint: Any) -> Any:
        hints = _alternatives(hint)
        if container := get_origin(hint := hints[0]):
            _require(isinstance(data, list))
            items = zip(data, _item_hints(hint, len(data)), strict=True)
            return container(self.value(*item) for item in items)
        if hint.__name__ in _kinds():
            _require(type(data) is int and data >= 0 and isinstance(self._records[data], hints))
            return self._records[data]
        if issubclass(hint, enum.Enum):
            return hint[data]
        if hint is np.dtype:
            _require(isinstance(data, str) and data.isalnum())
            return tensor_type("an array", data)
        _require(type(data) is hint)
        _require(len(data) <= _MOST_LETTERS if hint is str else abs(data) < 1 << 63)
        return data


def _check_kernel(traced: Traced) -> None:
    _require(0 < traced.operands <= len(traced.arrays) and traced.macs >= 0)
    _require(all(0 <= number < len(traced.arrays) for number in traced.results))
    for each in traced.arrays:
        _require(len(each.shape) <= _MOST_DIMENSIONS and min(each.shape, default=0) >= 0)
    found = free_axes(each.value for each in traced.assignments)
    loops = {*found.values(), *(each.target.axes for each in traced.assignments)}
    if any(math.prod(axis.size for axis in axes) > MOST_POINTS for axes in loops):
        raise ValueError(f"its kernel {traced.name!r:.80} is over the limit of work")


def _check_graph(graph: Graph) -> None:
    for buffer, (dtype, shape, strides, *_) in graph.views:
        _require(buffer >= 0 and len(shape) == len(strides))
        reach = sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))
        _require(reach + dtype.itemsize <= MOST_BYTES)
    for host in (x.host for recipe in graph.recipes for x in recipe.ingredients if x.host):
        _require(math.prod(n for n, is_own in zip(*host[1:3], strict=True) if is_own) <= MOST_BYTES)
    for traced, arrays in graph.calls:
        for own, array in zip(given_arrays(traced), arrays, strict=True):
            _require(array >= 0 and graph.views[array].layout.shape == traced.arrays[own].shape)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("a graph is malformed")


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    if dataclasses.is_dataclass(kind):
        return {each.name: hints[each.name] for each in dataclasses.fields(kind) if each.init}
    return hints


@functools.cache
def _kinds() -> dict[str, type]:
    found, hints = {}, [Graph]
    while hints:
        hints += get_args(hint := hints.pop())
        is_record = dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")
        if is_record and isinstance(hint, type) and hint.__name__ not in found:
            found[hint.__name__] = hint
            hints += _fields(hint).values()
    return found


@functools.cache
def _alternatives(hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) in (Union, UnionType):
        return tuple(each for each in get_args(hint) if each is not NoneType)
    return (hint,)


def _item_hints(hint: Any, count: int) -> Sequence[Any]:
    items = get_args(hint)
    return items if get_origin(hint) is tuple and items[-1] is not ... else [items[0]] * count
