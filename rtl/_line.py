"""What passes from each unit to the next. Every signal takes one clock a unit.

All of it leaves the head in the sequencer's order and keeps that order, so the sequencer can
interlock as if there were one unit, and no EXEC waits for the line to fill.
"""

from amaranth.lib import data, enum, wiring
from amaranth.lib.wiring import Out

from ._isa import ADDRESS_BITS, POINTERS

UNIT_BITS = 6


class Slot(data.Struct):
    """The turn of one column, in units up to `last_unit`."""

    valid: 1
    column: 2
    step: 7
    first: 1  # The inner loop has not got past its first trip.
    last: 1  # The inner loop has reached its last trip.
    bank: 1
    last_unit: UNIT_BITS


Pointers = data.ArrayLayout(ADDRESS_BITS, POINTERS)


class Action(enum.IntEnum, shape=3):
    NONE = 0
    PROGRAM = 1
    REGISTER = 2
    WRITE = 3
    READ = 4


class Beat(data.Struct):
    """The DMA's request to the units from `first_unit` to `last_unit`."""

    action: 3
    bank: 1
    address: ADDRESS_BITS
    first_unit: UNIT_BITS
    last_unit: UNIT_BITS


class Sent(data.Struct):
    valid: 1
    column: 2


def line_signature(bus_bits: int) -> wiring.Signature:
    return wiring.Signature(
        {
            "slot": Out(Slot),
            "pointers": Out(Pointers),
            "beat": Out(Beat),
            "data": Out(bus_bits),  # A clock behind its beat, which gives an LMM time to read.
            "sent": Out(Sent),
            "sent_word": Out(64),
            "ops": Out(UNIT_BITS + 1),  # How many of the units so far issued an op in one slot.
        }
    )
