"""Builds a program of several passes over arrays whose places the caller chooses."""

from collections.abc import Iterable

from .element_types import FLOAT32, INT32
from .language import Value, node_of, read
from .mapping import map_kernels
from .nodes import Array, Graph
from .placement import Place, Program, place


class Assembler:
    """Passes run in the order that they are added, and may read what earlier ones wrote."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._graphs: list[Graph] = []
        self._places: dict[str, Place] = {}
        self._shared: set[str] = set()

    def stream(self, at: Place, width: int, *, shared: bool = False) -> list[Value]:
        """A trip's elements, as integers. `shared` ones lie two to a word, for both halves."""
        array = self._array(at, width)
        if shared:
            self._shared.add(array.name)
        return [read(array, element, dtype=INT32) for element in range(width)]

    def scalar(self, at: Place) -> Value:
        return read(self._array(at, 0), dtype=FLOAT32)

    def add_pass(self, writes: Iterable[tuple[Place, Value | float]]) -> None:
        places, values = zip(*writes, strict=True)
        nodes = tuple(node_of(value)[0] for value in values)
        name = f"{self._name} pass {len(self._graphs)}"
        self._graphs.append(graph := Graph(name, nodes, origin=name))
        self._places |= zip(graph.output_names, places, strict=True)

    def program(self, features: tuple[str, ...]) -> Program:
        mapping = map_kernels(self._graphs, features=features, shared=self._shared)
        return place(mapping, self._places)

    def _array(self, at: Place, width: int) -> Array:
        array = Array(f"array {len(self._places)}", width)
        self._places[array.name] = at
        return array
