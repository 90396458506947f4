"""A unit: one PE, its LMM, and one stage of the line."""

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ._hdl import delayed, staged
from ._isa import Op
from ._line import UNIT_BITS, Action, line_signature
from ._lmm import Lmm
from ._pe import Pe


def unit_signature(bus_bits: int) -> wiring.Signature:
    line = line_signature(bus_bits)
    return wiring.Signature({"index": In(UNIT_BITS), "up": In(line), "down": Out(line)})


class Unit(wiring.Component):
    """Acts on the slots and beats that name its `index`, and passes all on a clock later.

    `index` is a port so that every unit is the same module.
    """

    def __init__(self, *, ops: frozenset[Op], bank_words: int, bus_bits: int) -> None:
        self._pe = Pe(ops=ops)
        self._lmm = Lmm(bank_words=bank_words, bus_bits=bus_bits)
        super().__init__(unit_signature(bus_bits))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.pe = pe = self._pe
        m.submodules.lmm = lmm = self._lmm
        wiring.connect(m, pe.lmm, lmm.pe)
        up, down = self.up, self.down

        # EXEC.
        m.d.comb += [
            pe.slot.eq(Mux(self.index <= up.slot.last_unit, up.slot.as_value(), 0)),
            pe.pointers.eq(up.pointers),
            pe.received.eq(up.sent),
            pe.received_word.eq(up.sent_word),
            down.slot.eq(delayed(m, up.slot, "slot")),
            down.pointers.eq(staged(m, up.pointers, "pointers")),
            down.sent.eq(pe.sent),
            down.sent_word.eq(pe.sent_word),
            down.ops.eq(delayed(m, (up.ops + pe.issued)[: len(up.ops)], "ops")),
        ]

        # A beat's request.
        named = (up.beat.first_unit <= self.index) & (self.index <= up.beat.last_unit)
        m.d.comb += [
            lmm.read.eq(named & (up.beat.action == Action.READ)),
            lmm.read_bank.eq(up.beat.bank),
            lmm.read_address.eq(up.beat.address),
        ]
        action = delayed(m, Mux(named, up.beat.action, Action.NONE), "action")
        beat = delayed(m, up.beat, "beat")

        # Its data.
        with m.If(beat.action != Action.NONE):
            data = staged(m, Mux(action == Action.READ, lmm.read_data, up.data), "data")
        m.d.comb += [
            lmm.write.eq(action == Action.WRITE),
            lmm.write_bank.eq(beat.bank),
            lmm.write_address.eq(beat.address),
            lmm.write_data.eq(up.data),
            pe.write_program.eq(action == Action.PROGRAM),
            pe.write_register.eq(action == Action.REGISTER),
            pe.setup_address.eq(beat.address),
            pe.setup_word.eq(up.data),
            down.beat.eq(beat),
            down.data.eq(data),
        ]
        return m
