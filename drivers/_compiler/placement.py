"""Places mapped kernels on the four columns, as the words that CONF and REGV load."""

from collections.abc import Mapping as Dict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...rtl import _isa
from ...rtl._isa import COLUMNS, Access, Opcode, Source
from .._runtime import Bounds, Move, as_bytes, pack
from .allocation import holder
from .fitting import Pass
from .instructions import Argument, Part, Pinned, Variable, Word
from .mapping import Mapping
from .nodes import Constant, MappingError
from .schedule import Issue


class Place(NamedTuple):
    """Where an array's words are, from a pointer. Columns with their own data interleave them."""

    pointer: int
    offset: int = 0
    by_column: bool = True
    column_stride: int = 1

    def word(self, index: int) -> "Place":
        return self._replace(offset=self.offset + index * (COLUMNS if self.by_column else 1))

    def port(self, access: Access, index: int, column: int) -> dict[str, int]:
        offset = self.word(index).offset + column * self.column_stride * self.by_column
        return {"access": access, "pointer": self.pointer, "offset": offset}


@dataclass(frozen=True, eq=False)
class Program:
    image: np.ndarray  # uint8: the steps, then the registers if any is pinned.
    bounds: list[Bounds]  # Of each pass.
    mapping: Mapping
    places: Dict[str, Place]

    def setup(self, buffer: int, units: int) -> list[Move]:
        """The commands that give the program to the first `units` units."""
        steps = self.bounds[-1].end * COLUMNS * _isa.STEP_WORDS
        moves = [Move(Opcode.CONF, buffer, 0, steps, 0, steps, units)]
        if registers := self.image.size // 8 - steps:
            moves.append(Move(Opcode.REGV, buffer, steps, registers, 0, registers, units))
        return moves


def place(mapping: Mapping, places: Dict[str, Place]) -> Program:
    steps: list[int] = []
    bounds = []
    for each in mapping.passes:
        schedule, first = each.schedule, len(steps) // COLUMNS
        ends = (0, schedule.body, schedule.epilogue, len(schedule.steps))
        bounds.append(Bounds(*(first + end for end in ends)))
        if bounds[-1].end > _isa.STEPS:
            late = min(
                schedule.positions, key=lambda i: abs(first + schedule.positions[i] - _isa.STEPS)
            )
            raise MappingError(f"out of steps at {late.origin}: a column has {_isa.STEPS}")
        steps += (
            pack(_isa.Step, _step(issue, each, places, column))
            for issue in schedule.steps
            for column in range(COLUMNS)
        )
    image = as_bytes(steps, _isa.STEP_WORDS * 8)
    if mapping.pinned:
        registers = np.zeros((COLUMNS, _isa.REGISTERS, 2), np.uint32)
        for bits, register in mapping.pinned.items():
            registers[:, register] = bits
        image = np.concatenate([image, registers.view(np.uint8).ravel()])
    return Program(image, bounds, mapping, places)


def _step(issue: Issue, mapped: Pass, places: Dict[str, Place], column: int) -> dict[str, Any]:
    def port(access: Access, word: Word) -> dict[str, int]:
        return places[word.array.name].port(access, word.index, column)

    def source(argument: Argument) -> int:
        match value := argument.source:
            case Source():
                return value
            case Constant(bits):
                step["immediate"] = bits or step.get("immediate", 0)
                return Source.IMMEDIATE if bits else Source.ZERO
            case Word():
                return Source.PORT_A if value == issue.word_a else Source.PORT_B
            case Pinned(register):
                return Source.REGISTER + register
        return Source.REGISTER + mapped.registers[holder(value)]

    def operand(argument: Argument) -> dict[str, int]:
        fields = {"swizzle": argument.swizzle, "conversion": argument.format}
        return fields | {"source": source(argument)}

    step: dict[str, Any] = {}
    if issue.word_a:
        step["port_a"] = port(Access.READ, issue.word_a)
    if issue.word_b and issue.reads_b:
        step["port_b"] = port(Access.READ, issue.word_b)
    instruction = issue.instruction
    if instruction is None:
        return step

    a, b, c = operand(instruction.a), operand(instruction.b), source(instruction.c)
    step |= {"op": instruction.op, "a": a, "b": b, "c": c, "send": instruction.send}
    step["clear"] = isinstance(instruction.c.source, Variable) and instruction.c.source.cleared
    if (target := mapped.registers.get(holder(instruction))) is not None:
        step |= {"write": 1, "target": target}
    if instruction.table:
        step["port_a"] = step["port_b"] = port(Access.LOOKUP, Word(instruction.table))
        step["index"] = source(instruction.index) - Source.REGISTER
    if word := instruction.store:
        is_once_a_row = instruction.part == Part.BODY and word.array.width == 0
        step["port_b"] = port(Access.STORE_LAST if is_once_a_row else Access.STORE, word)
    return step
