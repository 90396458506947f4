"""One PE a slot at a time, as the ISA's text describes it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ...rtl import _isa
from ...rtl._isa import COLUMNS, Access, Op, Source, Swizzle
from ._program import Fields
from ._softfloat import result_of

_HALVES = {Swizzle.OWN: (0, 1), Swizzle.LOW: (0, 0), Swizzle.HIGH: (1, 1), Swizzle.SWAP: (1, 0)}


@dataclass(frozen=True)
class Effects:
    """What one slot gives out, and the operands that it came from."""

    a: int = 0
    b: int = 0
    c: int = 0
    result: int = 0
    sent: bool = False
    stored_at: int | None = None


class _Column:
    def __init__(self, registers: list[int]) -> None:
        self.history = deque([registers] * _isa.INDEX_LATENCY, _isa.INDEX_LATENCY)
        self.effects = deque([Effects()] * _isa.STORE_DELAY, _isa.STORE_DELAY)
        self.line = deque([0] * _isa.OPERAND_LATENCY, _isa.OPERAND_LATENCY)
        self.held = 0


class PeReference:
    """`memory` has a word for every address. Each column must have its turn in every step."""

    def __init__(self, ops: frozenset[Op], registers: list[int], memory: list[int]) -> None:
        self._ops = ops
        self._memory = memory
        size = _isa.REGISTERS
        self._columns = [_Column(registers[n * size :][:size]) for n in range(COLUMNS)]

    def run(self, step: Fields | None, slot: Fields, received: int | None) -> Effects:
        """`step` is None in an idle slot. `received` is what the previous unit's slot sends."""
        column = self._columns[slot["column"]]
        landing, effects, registers = column.effects[0], Effects(), column.history[-1]
        if step:
            effects = self._issue(step, slot, column, b_is_free=landing.stored_at is None)
            if step["op"] != Op.NOP and step["write"]:
                registers = registers.copy()
                registers[step["target"]] = effects.result
        if landing.stored_at is not None:
            self._memory[landing.stored_at] = landing.result
        column.history.append(registers)
        column.effects.append(effects)
        column.line.append(column.line[-1] if received is None else received)
        return effects

    def _issue(self, step: Fields, slot: Fields, column: _Column, b_is_free: bool) -> Effects:
        index = column.history[-_isa.INDEX_LATENCY][step["index"]]
        a_address = self._address(step["port_a"], slot, index)
        b_address = self._address(step["port_b"], slot, index >> 32)
        reads, b_access = (Access.READ, Access.LOOKUP), step["port_b"]["access"]
        if b_access in reads and b_is_free:
            column.held = self._memory[b_address]
        if step["op"] == Op.NOP:
            return Effects()

        words = {
            Source.ZERO: 0,
            Source.IMMEDIATE: step["immediate"] << 32 | step["immediate"],
            Source.PORT_A: self._memory[a_address] if step["port_a"]["access"] in reads else 0,
            Source.PORT_B: column.held,
            Source.LINE: column.line[0],
        }

        def word(source: Source, latency: int) -> int:
            is_register = source >= Source.REGISTER
            return (
                column.history[-latency][source - Source.REGISTER] if is_register else words[source]
            )

        a, b = (word(step[name]["source"], _isa.OPERAND_LATENCY) for name in "ab")
        c = 0 if step["clear"] and slot["first"] else word(step["c"], _isa.ADDEND_LATENCY)
        result = self._compute(step, a, b, c) if step["op"] in self._ops else c
        stores = b_access == Access.STORE or (b_access == Access.STORE_LAST and slot["last"])
        return Effects(a, b, c, result, step["send"], b_address if stores else None)

    def _address(self, port: Fields, slot: Fields, index: int) -> int:
        address = slot["pointers"][port["pointer"]] + port["offset"]
        return (address + (index if port["access"] == Access.LOOKUP else 0)) % len(self._memory)

    @staticmethod
    def _compute(step: Fields, a: int, b: int, c: int) -> int:
        formats, result = (step["a"]["conversion"], step["b"]["conversion"]), 0
        for half in (0, 1):
            picks = _HALVES[step["a"]["swizzle"]][half], _HALVES[step["b"]["swizzle"]][half], half
            x, y, z = (
                np.array([word >> 32 * pick & 0xFFFFFFFF], np.uint32)
                for word, pick in zip((a, b, c), picks, strict=True)
            )
            bits = result_of(step["op"], x, y, z, formats=formats, high=bool(half))
            result |= int(bits[0]) << 32 * half
        return result
