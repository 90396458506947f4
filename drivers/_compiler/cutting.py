"""Lays a loop's formula out as a line of pieces, any run of which can be a pass of its own."""

from dataclasses import dataclass, field

from . import nodes as graph
from .nodes import Formula, Node, Role, Word, in_order, loops, operands, phases, rebuilt


@dataclass(eq=False)
class Piece:
    """What no cut may part: an op or a recurrence's loop, its last values and its results."""

    phase: int
    ops: int  # A lower bound of its steps.
    nodes: list[Node] = field(default_factory=list)
    results: list[tuple[Word, Node]] = field(default_factory=list)


class Pieces:
    """`line` has each piece after those that it needs, and in the order of their phases."""

    def __init__(self, formula: Formula) -> None:
        self._origin = formula.origin
        self.phases = phases(in_order(formula.stores.values()))
        self._numbers: dict[Node, int] = {}
        self._homes: dict[Node, Piece] = {}
        line: list[Piece] = []

        def home_of(node: Node) -> Piece:
            if (piece := self._homes.get(_maker(node))) is None:
                line.append(piece := Piece(self.phases[node], ops=1))
            return piece

        resumers = _resumers(formula, self.phases)
        for loop in loops(formula.stores.values()):
            first = loop[0]
            if first in resumers:
                continue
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
        for state, carries in resumers.items():
            self._homes[state] = max((self._homes[carry] for carry in carries), key=line.index)
            self._homes[state].nodes.append(state)
        for word, node in formula.stores.items():
            home_of(node).results.append((word, node))

        self.line = sorted(line, key=lambda piece: piece.phase)
        self._last_readers = {
            _maker(operand): position
            for position, piece in enumerate(self.line)
            for node in piece.nodes
            for operand in operands(node)
        }

    def farthest_end(self, start: int, most_ops: int) -> int:
        """Where a pass from `start` ends at the latest."""
        ops = 0
        for end in range(start, len(self.line)):
            ops += self.line[end].ops
            if ops > most_ops and end > start:
                return end
        return len(self.line)

    def run(self, start: int, end: int) -> tuple[Formula, dict[Node, int]]:
        """These pieces as a formula, with its phases. Temporaries carry values across the cuts."""
        pieces = self.line[start:end]
        own = {node: None for piece in pieces for node in piece.nodes}
        results = [(self._temporary(n), n) for n in own if self._last_readers.get(n, 0) >= end]
        results += (result for piece in pieces for result in piece.results)
        makers = [_maker(operand) for node in own for operand in operands(node)]
        earlier = (node for node in makers if node in self._homes and node not in own)
        given: dict[Node, Node] = {node: graph.Read(self._temporary(node)) for node in earlier}
        copies = rebuilt((node for _, node in results), given)
        formula = Formula({word: copies[node] for word, node in results}, self._origin)
        return formula, {copy: self.phases[node] for node, copy in copies.items()}

    def _temporary(self, node: Node) -> Word:
        number = self._numbers.setdefault(node, len(self._numbers))
        return Word(Role.TEMPORARY, number, varies=self.phases[node] == 1)


_ISSUED = (graph.Compute, graph.Lookup, graph.Upstream, graph.Scatter)


def _resumers(formula: Formula, found: dict[Node, int]) -> dict[Node, list[Node]]:
    """For each state, the recurrences that start from its word. No earlier pass may store it."""
    resumers: dict[Node, list[Node]] = {}
    for node in found:
        if isinstance(node, graph.Carry) and isinstance(start := node.initial, graph.Read):
            state = formula.stores.get(start.place) if isinstance(start.place, Word) else None
            if state and found[state] == 2:
                resumers.setdefault(state, []).append(node)
    return resumers


def _maker(node: Node) -> Node:
    """A conversion is free, so each pass that needs one does its own."""
    while isinstance(node, graph.Converted):
        node = node.source
    return node
