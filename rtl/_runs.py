"""Runs and their slices: what the blocks of the DMA hand to one another.

A run lies at any byte of memory, and at any element of the LMM. A *slice* of it is the bytes for
one beat of the line, which has two consecutive groups of elements. That is a whole beat of memory
if the elements are words, and a half or a quarter of one if they are narrower.
"""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out
from amaranth.utils import exact_log2

from . import _isa
from ._config import WIDEST_BUS_BITS
from ._hdl import record
from ._isa import Element, Fault
from ._line import ELEMENT_BITS, MOST_BEAT_WORDS, UNIT_BITS, WORD_BITS, Beat

FETCH = 0  # In place of an opcode: a transfer from memory to the sequencer's queue of commands.
ELEMENT_BYTES = ELEMENT_BITS // 8
BYTE_BITS = exact_log2(WIDEST_BUS_BITS // 8)  # Of a position in a beat.
FAULT_BITS = _isa.bits_of(Fault)


def field_bits(name: str) -> int:
    """The width of one of a `Transfer`'s fields."""
    return _isa.Transfer.as_shape()[name].width


class Kind(data.Struct):
    """What all the runs of a transfer have in common."""

    opcode: field_bits("opcode")
    bank: 1
    shared: 1
    element: field_bits("element")


class Run(data.Struct):
    """A run, or what is left of one."""

    kind: Kind
    # In memory.
    address: field_bits("address")
    later_beats: field_bits("size") - exact_log2(WORD_BITS // 8) + 1  # After that of `address`.
    last_byte: BYTE_BITS  # In the last beat.
    reach: BYTE_BITS + 1  # The end of the first slice, from the start of the first beat.
    # In the LMM.
    first_unit: UNIT_BITS
    last_unit: UNIT_BITS
    group: _isa.ADDRESS_BITS
    lead: exact_log2(MOST_BEAT_WORDS)  # The elements of that group which come before the run.
    swapped: 1  # That group is in sub-bank 1, and the next in sub-bank 0.


class Slice(data.Struct):
    """One clock's work on the first slice of `run`."""

    run: Run
    moves: 1  # A LOAD's first slice does not, if it only takes the first of its two beats.
    ends_beat: 1  # Of memory.
    ends_run: 1


def read_layout(bus_bits: int) -> data.StructLayout:
    """A beat from memory, with the `Fault` that its response calls for."""
    return data.StructLayout({"data": bus_bits, "fault": FAULT_BITS})


def write_layout(bus_bits: int) -> data.StructLayout:
    """A beat for memory. `last` ends its burst."""
    return data.StructLayout({"data": bus_bits, "strobes": bus_bits // 8, "last": 1})


def fill_signature(bus_bits: int) -> wiring.Signature:
    """Writes `data` to a memory of the head, whose addresses count beats."""
    members = {"valid": 1, "beat": _isa.ADDRESS_BITS, "data": bus_bits}
    return wiring.Signature({name: Out(bits) for name, bits in members.items()})


def by_element(element: Value, *, word: Any, half: Any, byte: Any) -> Value:
    """One of three values, by the bytes that memory holds of each element."""
    is_byte = element.matches(Element.BYTE, Element.SIGNED_BYTE)
    return Mux(is_byte, byte, Mux(element == Element.HALF, half, word))


def line_beat(m: Module, run: Any, name: str) -> Any:
    """The `Beat` that names the first slice of `run`. It neither reads nor writes."""
    kind = run.kind
    beat = record(m, Beat, name, bank=kind.bank, first_unit=run.first_unit, last_unit=run.last_unit)
    for side, part in enumerate(beat.parts):
        group = Mux(run.swapped == side, run.group, run.group + 1)
        m.d.comb += part.row.eq(Mux(kind.shared, group.shift_right(1), group))
    return beat


@dataclass(frozen=True)
class Bus:
    """The sizes that follow from the bus's width, and what is done to the bytes of a beat."""

    bits: int

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def byte_bits(self) -> int:
        """Of a position in a beat."""
        return exact_log2(self.bytes)

    @property
    def elements(self) -> int:
        return self.bits // ELEMENT_BITS

    @property
    def group_elements(self) -> int:
        return self.elements // 2

    def next_beat(self, address: Value) -> Value:
        return (address.shift_right(self.byte_bits) + 1).shift_left(self.byte_bits)

    def slice_bytes(self, element: Value) -> Value:
        return by_element(element, word=self.bytes, half=self.bytes // 2, byte=self.bytes // 4)

    def slice_start(self, run: Any) -> Value:
        """From the start of the run's first beat of memory. It may be negative."""
        return run.reach - self.slice_bytes(run.kind.element)

    def bytes_from(self, position: Value) -> Value:
        """A bit for each byte of a beat. With `<=`, lint would find the last one constant."""
        return Cat(position < byte + 1 for byte in range(self.bytes))

    def merged(self, mask: Value, chosen: Value, others: Value) -> Value:
        """The bytes of `chosen` that `mask` marks, among `others`."""
        return Cat(
            Mux(bit, chosen.word_select(byte, 8), others.word_select(byte, 8))
            for byte, bit in enumerate(mask)
        )

    def rotated(self, beat: Value, first: Value) -> Value:
        """With byte `first` at the bottom."""
        for bit in range(self.byte_bits):
            beat = Mux(first[bit], beat.rotate_right(8 << bit), beat)
        return beat


def swapped(value: Value, is_swapped: Value) -> Value:
    """Between the order of a slice's groups and that of the sub-banks, either way."""
    return Mux(is_swapped, value.rotate_right(len(value) // 2), value)
