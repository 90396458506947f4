"""A graph as the same program would have made it for another lane."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...rtl import Config
from .._runtime import ALIGNMENT, Buffer, aligned
from .graph import Call, Graph, Ingredient, Recipe, View
from .tailoring import TAILORED
from .tensor import Tensor
from .views import Strided
from .workspace import Workspace


class Drawing(Workspace):
    """It only makes graphs, in which the tensors that were read count as results."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.kept: list[Tensor] = []

    def read(self, tensor: Tensor) -> np.ndarray:
        self.kept.append(tensor)
        return super().read(tensor)

    def placed_graph(self) -> tuple[Graph, list[tuple[Buffer, int]]]:
        """With each array's buffer and offset."""
        graph, binding = self._graph()
        pairs = zip(graph.views, binding.offsets, strict=True)
        return graph, [(binding.buffers[view.buffer], offset) for view, offset in pairs]


def retailored(graph: Graph, offsets: Sequence[int], config: Config) -> tuple[Graph, list[int]]:
    """`offsets` are each array's, modulo the widest beat. A recipe that is not known stays."""
    splicer, calls, done = _Splicer(graph, offsets), list[Call](), 0
    for recipe in graph.recipes:
        if recipe.function in TAILORED:
            calls += *graph.calls[done : recipe.first], *splicer.calls(recipe, config)
            done = recipe.stop
    calls += graph.calls[done:]
    return Graph(tuple(calls), tuple(splicer.views), frozenset(splicer.live)), splicer.offsets


class _Splicer:
    def __init__(self, graph: Graph, offsets: Sequence[int]) -> None:
        self.views, self.offsets, self.live = list(graph.views), list(offsets), set(graph.live)
        self._buffers = max((view.buffer for view in graph.views), default=-1) + 1
        self._known = {pair: n for n, pair in enumerate(zip(graph.views, offsets, strict=True))}

    def calls(self, recipe: Recipe, config: Config) -> list[Call]:
        drawing = Drawing(config)
        arguments = {each.name: self._argument(drawing, each) for each in recipe.ingredients}
        result = TAILORED[recipe.function](drawing, **arguments)
        results = (result if isinstance(result, tuple) else (result,)) if recipe.results else ()
        ends = [(arguments[x.name], x.array) for x in recipe.ingredients if x.array is not None]
        ends += zip(results, recipe.results, strict=True)
        outside = {tensor.claim.buffer: (tensor.strided, array) for tensor, array in ends}

        graph, places = drawing.placed_graph()
        arrays = [
            self._array(view, offset, outside.get(buffer))
            for view, (buffer, offset) in zip(graph.views, places, strict=True)
        ]
        read = {tensor.claim.buffer for tensor in drawing.kept}
        self.live |= {
            self.views[a].buffer for a, p in zip(arrays, places, strict=True) if p[0] in read
        }
        self._buffers += len(graph.views)
        return [Call(call.traced, tuple(arrays[n] for n in call.arrays)) for call in graph.calls]

    def _argument(self, drawing: Drawing, ingredient: Ingredient) -> Any:
        if host := ingredient.host:
            shape = [n if is_own else min(n, 1) for n, is_own in zip(*host[1:3], strict=True)]
            return np.broadcast_to(np.zeros(shape, host.dtype), host.shape)
        if ingredient.array is None:
            return json.loads(ingredient.literal)
        layout = self.views[ingredient.array].layout
        start = aligned(-Strided(0, layout).extent.start) + self.offsets[ingredient.array]
        strided = Strided(start, layout)
        return Tensor(drawing.empty(max(strided.extent.stop, 0), np.uint8).claim, strided)

    def _array(self, view: View, offset: int, end: tuple[Strided, int] | None) -> int:
        """A view that the rest of the graph has keeps its number, so that fusion finds it."""
        if end is None:
            view = view._replace(buffer=self._buffers + view.buffer)
        else:
            strided, array = end
            if strided == (offset, view.layout) and self.views[array].layout == view.layout:
                return array
            view = view._replace(buffer=self.views[array].buffer)
            if offset == strided.offset and (view, offset % ALIGNMENT) in self._known:
                return self._known[view, offset % ALIGNMENT]
        self.views.append(view)
        self.offsets.append(offset % ALIGNMENT)
        return len(self.views) - 1
