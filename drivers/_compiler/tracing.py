"""What running a kernel's function records: its arrays, and what it assigns to them."""

import itertools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .indexing import AXIS_NUMBERS, Axis, Index, Ref
from .language import origin
from .nodes import Lookup, MappingError, Node, Read, in_order, signature


class Progression(NamedTuple):
    """The integers `start + step * n`, which the driver keeps in device memory."""

    start: int
    step: int


class Declared(NamedTuple):
    """One of a kernel's arrays: an operand, a `progression`, or else one that it makes."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    progression: Progression | None = None


class Assignment(NamedTuple):
    target: Ref
    value: Node  # A `Scatter` if the target is looked up.
    block: Axis | None  # Of the loop() around it.
    origin: str


@dataclass(frozen=True)
class Traced:
    """A kernel on operands of some shapes, for any lane. Two are equal if they compute the same."""

    name: str
    arrays: tuple[Declared, ...]  # The operands come first.
    operands: int
    results: tuple[int, ...]
    is_tuple: bool
    macs: int
    assignments: tuple[Assignment, ...] = field(compare=False)
    structure: Hashable = field(init=False, repr=False)

    def __post_init__(self) -> None:
        targets = tuple((each.target, each.block, each.origin) for each in self.assignments)
        structure = targets, signature(each.value for each in self.assignments)
        object.__setattr__(self, "structure", structure)
        vars(self)["_hash"] = hash((self.name, self.arrays, structure))

    def __hash__(self) -> int:
        return vars(self)["_hash"]


class Arrays(list[Declared]):
    def declare(self, declared: Declared) -> int:
        self.append(declared)
        return len(self) - 1

    def progression(self, axis: Axis, start: int, step: int) -> Read:
        """`start + step * axis`."""
        declared = Declared("position", (axis.size,), np.dtype(np.int32), Progression(start, step))
        number = self.index(declared) if declared in self else self.declare(declared)
        return Read(Ref(number, (Index(((axis, 1),)),)))


class Tracer:
    """In a row kernel, `row` is the axis along each row, and `line` the one before it."""

    def __init__(self) -> None:
        self.arrays = Arrays()
        self.assignments: list[Assignment] = []
        self.row: Axis | None = None
        self.line: Axis | None = None
        self.block: Axis | None = None
        self.macs = 0
        self._writes: dict[int, int] = {}  # How often each array has been assigned to.
        self._seen: dict[int, tuple[Node, int]] = {}  # By a read's identity: the writes before it.

    def note_read(self, node: Read | Lookup) -> None:
        assert isinstance(node.place, Ref)
        self._seen[id(node)] = node, self._writes.get(node.place.array, 0)

    def was_written(self, array: int) -> bool:
        return array in self._writes

    def assign(self, target: Ref, value: Node, where: str) -> None:
        """A value is computed where it is assigned, so what it read must not have changed."""
        for node in in_order([value]) if self._writes else ():
            for read in (node, *vars(node).values()):
                if id(read) in self._seen:
                    array = read.place.array  # pyright: ignore[reportAttributeAccessIssue]
                    if self._seen[id(read)][1] != self._writes.get(array, 0):
                        raise MappingError(
                            f"a value at {where} was read from an array that has been assigned to"
                            " since; assign it to an array of its own first"
                        )
        self._writes[target.array] = self._writes.get(target.array, 0) + 1
        self.assignments.append(Assignment(target, value, self.block, where))


_TRACER = ContextVar[Tracer]("tracer")


@contextmanager
def tracing() -> Iterator[Tracer]:
    tokens = _TRACER.set(tracer := Tracer()), AXIS_NUMBERS.set(itertools.count())
    try:
        yield tracer
    finally:
        _TRACER.reset(tokens[0])
        AXIS_NUMBERS.reset(tokens[1])


def current_tracer() -> Tracer:
    tracer = _TRACER.get(None)
    if tracer is None:
        raise MappingError(f"this works only while a device runs a kernel, at {origin()}")
    return tracer


def row_axis(given: Axis | None) -> Axis:
    axis = given or current_tracer().row
    if not isinstance(axis, Axis):
        raise MappingError(f"name the Axis to work along, at {origin()}")
    return axis
