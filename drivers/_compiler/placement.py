"""Encodes a mapped pass, once its words have places in a bank."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...rtl import _isa
from ...rtl._isa import Access, Op, Source
from .._runtime import Bounds, pack
from .allocation import holder
from .fitting import Pass
from .instructions import Accumulator, Argument, Part, Pinned
from .nodes import Constant, Word
from .schedule import Issue


class Walk(NamedTuple):
    """A word's first address, and how each column and each loop moves it."""

    offset: int
    column_stride: int
    strides: tuple[int, ...]
    is_shared: bool

    def port(self, access: Access) -> dict[str, Any]:
        wrap = 2**_isa.ADDRESS_BITS
        return {
            "access": access,
            "shared": self.is_shared,
            "offset": self.offset % wrap,
            "column_stride": self.column_stride % wrap,
            "strides": [stride % wrap for stride in self.strides],
        }


def encode_pass(mapped: Pass, walk_of: Callable[[Word], Walk]) -> tuple[list[int], Bounds]:
    schedule = mapped.schedule
    steps: list[dict[str, Any]] = [
        {"op": Op.ADD, "a": {"source": Source.IMMEDIATE}, "immediate": bits}
        | {"write": 1, "target": register}
        for bits, register in mapped.pinned.items()
    ]
    steps += [{}] * (mapped.setup - len(steps))
    steps += (_step(issue, mapped, walk_of) for issue in schedule.steps)
    body, epilogue = mapped.setup + schedule.body, mapped.setup + schedule.epilogue
    bounds = Bounds(0, mapped.setup, body, epilogue, len(steps))
    return [pack(_isa.Step, step) for step in steps], bounds


def _step(issue: Issue, mapped: Pass, walk_of: Callable[[Word], Walk]) -> dict[str, Any]:
    def port(access: Access, word: Word) -> dict[str, Any]:
        return walk_of(word).port(access)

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
        return {"source": source(argument), "conversion": argument.format}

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
    step["clear"] = isinstance(instruction.c.source, Accumulator) and instruction.c.source.cleared
    if (target := mapped.registers.get(holder(instruction))) is not None:
        step |= {"write": 1, "target": target}
    if instruction.table or instruction.scatter:
        step["index"] = source(instruction.index) - Source.REGISTER
    if instruction.table:
        step["port_a"] = step["port_b"] = port(Access.LOOKUP, instruction.table)
    if word := instruction.store:
        is_once_a_row = instruction.part == Part.BODY and not word.varies
        access = Access.STORE_LAST if is_once_a_row else Access.STORE
        step["port_b"] = port(instruction.scatter or access, word)
    return step
