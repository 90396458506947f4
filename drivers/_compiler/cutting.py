"""Lays a kernel's graph out as a line of pieces, any run of which can be a pass of its own."""

from dataclasses import dataclass, field, replace

from . import nodes as graph
from .nodes import Array, Graph, Node, in_order, loops, operands, pass_of, phases


@dataclass(eq=False)
class Piece:
    """What no cut may part: an op or a recurrence's loop, its last values and its results."""

    phase: int
    ops: int  # A lower bound of its steps.
    nodes: list[Node] = field(default_factory=list)
    results: list[tuple[str, Node]] = field(default_factory=list)


class Pieces:
    """`line` has each piece after those that it needs, and in the order of their phases."""

    def __init__(self, kernel: Graph) -> None:
        self._kernel = kernel
        self.phases = phases(in_order(kernel.outputs))
        self._numbers = {node: number for number, node in enumerate(self.phases)}
        self._homes: dict[Node, Piece] = {}
        line: list[Piece] = []

        def home_of(node: Node) -> Piece:
            if (piece := self._homes.get(_maker(node))) is None:
                line.append(piece := Piece(self.phases[node], ops=1))
            return piece

        for loop in loops(kernel.outputs):
            first = loop[0]
            if isinstance(first, graph.Last):
                piece = home_of(first.source)
            elif ops := sum(isinstance(node, _ISSUED) for node in loop):
                line.append(piece := Piece(self.phases[first], ops))
            elif any(isinstance(node, graph.Carry) for node in loop):
                line.append(piece := Piece(self.phases[first], ops=1))
            else:
                continue
            made = [node for node in loop if not isinstance(node, graph.Converted)]
            piece.nodes += made
            self._homes |= dict.fromkeys(made, piece)
        for name, node in zip(kernel.output_names, kernel.outputs, strict=True):
            home_of(node).results.append((name, node))

        self.line = sorted(line, key=lambda piece: piece.phase)
        self._last_readers = {
            _maker(operand): position
            for position, piece in enumerate(self.line)
            for node in piece.nodes
            for operand in operands(node)
        }

    def farthest_end(self, start: int, most_ops: int) -> tuple[int, bool]:
        """Where a pass from `start` ends at the latest, and whether a reduction ends it there."""
        index, ops = pass_of(self.line[start].phase), 0
        for end in range(start, len(self.line)):
            if pass_of(self.line[end].phase) != index:
                return end, True
            ops += self.line[end].ops
            if ops > most_ops and end > start:
                return end, False
        return len(self.line), True

    def run(self, start: int, end: int) -> tuple[Graph, dict[Node, int]]:
        """These pieces as a graph, with its phases. Temporaries carry values across the cuts."""
        pieces = self.line[start:end]
        own = {node: None for piece in pieces for node in piece.nodes}
        results = [(self._temporary(n).name, n) for n in own if self._last_readers.get(n, 0) >= end]
        results += (result for piece in pieces for result in piece.results)
        copies: dict[Node, Node] = {}
        found: dict[Node, int] = {}

        def needs(node: Node) -> tuple[Node, ...]:
            return () if node in self._homes and node not in own else operands(node)

        order = in_order((node for _, node in results), needs)
        for node in order:
            if node in self._homes and node not in own:
                copy = graph.Read(self._temporary(node))
            elif isinstance(node, graph.Carry):
                copy = graph.Carry(copies[node.initial], node.origin)
            else:
                fields = {key: copies[x] for key, x in vars(node).items() if isinstance(x, Node)}
                copy = replace(node, **fields)
            copies[node], found[copy] = copy, self.phases[node]
        for node in order:
            if isinstance(copy := copies[node], graph.Carry):
                copy.update = copies[operands(node)[-1]]
        names, outputs = zip(*((name, copies[node]) for name, node in results), strict=True)
        return Graph(self._kernel.name, outputs, self._kernel.origin, names), found

    def _temporary(self, node: Node) -> Array:
        return Array(f"temporary {self._numbers[node]}", self.phases[node] % 2)


_ISSUED = (graph.Compute, graph.Lookup, graph.Upstream)


def _maker(node: Node) -> Node:
    """A conversion is free, so each pass that needs one does its own."""
    while isinstance(node, graph.Converted):
        node = node.source
    return node
