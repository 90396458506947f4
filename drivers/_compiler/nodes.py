"""A traced kernel: the graph of 32-bit values that one row's results depend on."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from ...rtl._isa import Format, Op


class MappingError(ValueError):
    """A kernel that the lane cannot run. The message names the cause and the kernel's line."""


class MixedTypes(MappingError):
    """An integer met a float."""


@dataclass(frozen=True)
class Array:
    """Data in the LMM. A stream has `width` elements a trip; a scalar has a `width` of 0."""

    name: str
    width: int


@dataclass(frozen=True)
class Constant:
    bits: int


@dataclass(frozen=True)
class Read:
    array: Array
    element: int = 0


@dataclass(frozen=True, eq=False)
class Converted:
    source: "Node"
    format: Format


ZERO = Constant(0)


@dataclass(frozen=True, eq=False)
class Compute:
    op: Op
    origin: str  # The kernel's file and line.
    a: "Node" = ZERO
    b: "Node" = ZERO
    c: "Node" = ZERO


@dataclass(frozen=True, eq=False)
class Lookup:
    table: Array
    index: "Node"
    origin: str


@dataclass(frozen=True, eq=False)
class Upstream:
    """`source` as the previous unit has it."""

    source: "Node"
    origin: str


@dataclass(eq=False)
class Carry:
    """`initial` in a row's first trip, and afterwards the last trip's `update`."""

    initial: "Node"
    origin: str
    update: "Node | None" = None


@dataclass(frozen=True, eq=False)
class Last:
    """`source` in a row's last trip."""

    source: "Node"


Node = Constant | Read | Converted | Compute | Lookup | Upstream | Carry | Last


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    outputs: tuple[Node, ...]
    origin: str
    names: tuple[str, ...] = ()  # Of the outputs' arrays, which are otherwise numbered.

    @property
    def output_names(self) -> list[str]:
        return list(self.names) or [f"{self.name} result {n}" for n in range(len(self.outputs))]


def operands(node: Node) -> tuple[Node, ...]:
    match node:
        case Compute():
            return node.c, node.a, node.b  # The addend first, so a sum uses each term at once.
        case Converted() | Upstream() | Last():
            return (node.source,)
        case Lookup():
            return (node.index,)
        case Carry(update=None):
            raise MappingError(f"the recurrence at {node.origin} is never updated")
        case Carry(update=update) if update is not None:
            return node.initial, update
    return ()


def in_order(
    roots: Iterable[Node], operands_of: Callable[[Node], tuple[Node, ...]] = operands
) -> list[Node]:
    """Every node that `roots` need, after its operands. A carry comes before its update."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    updates: list[Node] = []
    while stack or updates:
        node, expanded = stack.pop() if stack else (updates.pop(), False)
        if node in order:
            continue
        needs = operands_of(node)
        if expanded:
            order[node] = None
            updates += needs[1:] if isinstance(node, Carry) else ()
        else:
            needs = needs[:1] if isinstance(node, Carry) else needs
            stack += [(node, True), *((operand, False) for operand in reversed(needs))]
    return list(order)


def loops(roots: Iterable[Node]) -> list[list[Node]]:
    """Each recurrence's loop, and each other node alone, after all that it needs.

    They are the strongly connected components, by Gabow's path-based search.
    """
    found: list[list[Node]] = []
    path: list[Node] = []
    starts: list[int] = []  # Where each loop that is still open starts in `path`.
    places: dict[Node, int | None] = {}  # In `path`, until the node's loop closes.
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if node not in places:
            places[node] = len(path)
            starts.append(len(path))
            path.append(node)
            stack += [(node, True), *((operand, False) for operand in reversed(operands(node)))]
        elif (place := places[node]) is not None and not expanded:
            while starts[-1] > place:
                starts.pop()
        elif expanded and starts[-1] == place:
            found.append(path[place:])
            del path[starts.pop() :]
            places |= dict.fromkeys(found[-1])
    return found


def signature(outputs: Iterable[Node]) -> Hashable:
    """Equal for graphs of the same structure, constants and source lines. It holds no node."""
    outputs = list(outputs)
    numbers = {node: number for number, node in enumerate(in_order(outputs))}

    def described(node: Node) -> Hashable:
        fields = (numbers[x] if isinstance(x, Node) else x for x in vars(node).values())
        return type(node), *fields

    return tuple(map(described, numbers)), tuple(numbers[node] for node in outputs)


def varies(root: Node) -> bool:
    """Whether it can differ from one of a row's trips to the next."""
    seen, stack = set(), [root]
    while stack:
        if _is_source(node := stack.pop()):
            return True
        if node not in seen and not isinstance(node, Last):
            seen.add(node)
            stack += operands(node)
    return False


def phases(nodes: list[Node]) -> dict[Node, int]:
    """The earliest phase in which each node can be found.

    Phase 2p + 1 is pass p's loop over the row. Values that hold for a whole row have even phases:
    0 before the first loop, and 2p + 2 after pass p's.
    """
    found = dict.fromkeys(nodes, 0)
    for loop in loops(nodes):
        needs = [found[operand] for node in loop for operand in operands(node)]
        phase = max(needs, default=0)
        if any(isinstance(node, Last) for node in loop):
            if carry := next((node for node in loop if isinstance(node, Carry)), None):
                raise MappingError(f"the recurrence at {carry.origin} needs its own last value")
            phase += phase % 2
        elif any(map(_is_source, loop)) or any(need % 2 for need in needs):
            phase |= 1
        found |= dict.fromkeys(loop, phase)
    return found


def pass_of(phase: int) -> int:
    return max(phase - 1, 0) // 2


def _is_source(node: Node) -> bool:
    """Whether it brings a new value in each trip."""
    return isinstance(node, Carry) or (isinstance(node, Read) and node.array.width > 0)
