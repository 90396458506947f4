"""A graph: calls of kernels on views of buffers."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .indexing import Layout
from .tracing import Traced


class View(NamedTuple):
    """One array of a graph. Several may lie in one buffer."""

    buffer: int
    layout: Layout


class Call(NamedTuple):
    """A kernel on the graph's arrays: its operands, and then each distinct result."""

    traced: Traced
    arrays: tuple[int, ...]

    @property
    def overwritten(self) -> Iterator[int]:
        """The operands that it assigns to."""
        targets = {each.target.array for each in self.traced.assignments}
        return (self.arrays[number] for number in targets if number < self.traced.operands)


class Ingredient(NamedTuple):
    """An argument: one of the graph's arrays, an array on the `host`, or a `literal` in JSON."""

    name: str
    array: int | None = None
    host: Layout | None = None  # Each stride is 0 if that dimension is broadcast, or else 1.
    literal: str = ""


class Recipe(NamedTuple):
    """The call of a `tailored` function that made the graph's calls from `first` up to `stop`."""

    function: str
    first: int
    stop: int
    ingredients: tuple[Ingredient, ...]
    results: tuple[int, ...]


class Graph(NamedTuple):
    """It has no address and no offset, so graphs that differ only in those are equal."""

    calls: tuple[Call, ...]
    views: tuple[View, ...]
    live: frozenset[int]  # The buffers that may be read afterwards.
    recipes: tuple[Recipe, ...] = ()

    @property
    def written(self) -> set[int]:
        """The buffers that its calls make or assign to."""
        arrays = (a for c in self.calls for a in (*c.overwritten, *c.arrays[c.traced.operands :]))
        return {self.views[array].buffer for array in arrays}


def given_arrays(traced: Traced) -> list[int]:
    return [*range(traced.operands), *dict.fromkeys(traced.results)]


def distinct_calls(graph: Graph) -> tuple[dict[int, Call], list[View]]:
    """The calls to make, by number, and views in which a repeated call's results are the first's.

    So the products that share an activation quantise it once. A call that counts MACs is always
    made, so that the count is true.
    """
    views, calls = graph.views, dict[int, Call]()
    overwritten = {views[array].buffer for call in graph.calls for array in call.overwritten}
    twins: dict[int, int] = {}  # Of buffers.
    versions, seen = Counter[int](), dict[object, list[int]]()
    for number, call in enumerate(graph.calls):
        operands, results = call.arrays[: call.traced.operands], call.arrays[call.traced.operands :]
        buffers = [views[array].buffer for array in results]
        targets = [views[array].buffer for array in call.overwritten]
        versions.update(targets)
        if not targets and overwritten.isdisjoint(buffers):
            key = call.traced, operands, *(versions[views[array].buffer] for array in operands)
            first = seen.setdefault(key, buffers)
            if first is not buffers and not call.traced.macs and graph.live.isdisjoint(buffers):
                twins.update(zip(buffers, first, strict=True))
                continue
        calls[number] = call
    return calls, [view._replace(buffer=twins.get(view.buffer, view.buffer)) for view in views]
