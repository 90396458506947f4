"""The faults that a command's own fields call for."""

from typing import Any

from amaranth import Cat, Mux, Value
from amaranth.utils import exact_log2

from . import _isa
from ._isa import Basing, Element, Fault, Opcode
from ._runs import BYTE_BITS, ELEMENT_BYTES


def command_fault(transfer: Any, run: Any, units: int) -> Value:
    """`transfer` and `run` are one command, as a `Transfer` and as an `Exec`."""
    validities = {
        Opcode.CONF: _fills(transfer, _isa.STEPS, _isa.STEP_BYTES),
        Opcode.SYNC: 1,
        Opcode.RANGE: _fills(transfer, _isa.BASES, ELEMENT_BYTES),
        Opcode.LOAD: _moves(transfer)
        & (transfer.element <= Element.ZERO)
        & Mux(transfer.shared, transfer.span != 0, transfer.span == 1),
        Opcode.EXEC: _executes(run, units),
        Opcode.DRAIN: _moves(transfer) & (transfer.element < Element.ZERO) & (transfer.span == 1),
    }
    is_valid = Cat((transfer.opcode == case) & holds for case, holds in validities.items()).any()
    fault = Mux(transfer.opcode.matches(*Opcode), Fault.BAD_FIELD, Fault.BAD_OPCODE)
    return Mux(is_valid, Fault.NONE, fault)


def _fills(transfer: Any, entries: int, entry_bytes: int) -> Value:
    """Whole beats of the widest bus, within a memory of the head."""
    shift = exact_log2(entry_bytes)
    return Cat(
        transfer.size != 0,
        (transfer.address | transfer.size | transfer.offset.shift_left(shift))[:BYTE_BITS] == 0,
        transfer.offset + transfer.size.shift_right(shift) <= entries,
    ).all()


def _moves(transfer: Any) -> Value:
    return Cat(
        transfer.size != 0,
        (transfer.element != Element.HALF) | ~transfer.size[0],
        transfer.basing.matches(*Basing),
        *(dimension.count != 0 for dimension in transfer.dimensions),
    ).all()


def _executes(run: Any, units: int) -> Value:
    return Cat(
        run.units != 0,
        run.units <= units,
        run.setup <= run.prologue,
        run.prologue <= run.body,
        run.body < run.epilogue,
        run.epilogue <= run.end,
        run.end <= _isa.STEPS,
        *(trips != 0 for trips in run.trips),
    ).all()
