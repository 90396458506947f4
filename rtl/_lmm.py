"""A unit's local memory."""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ._hdl import staged, wire
from ._isa import ADDRESS_BITS
from ._line import ELEMENT_BITS, WORD_BITS, Beat, Halves


class Place(data.Struct):
    """A word, or if `shared` an element, as the ISA's `Port` numbers them."""

    address: ADDRESS_BITS
    shared: 1


PE_PORTS = wiring.Signature(
    {
        "bank": Out(1),  # For both ports.
        "a": Out(Place),
        "a_read": Out(1),
        "a_word": In(WORD_BITS),
        "b": Out(Place),
        "b_read": Out(1),
        "b_word": In(WORD_BITS),
        "b_write": Out(2),  # A bit for each half of `b_result`. `b` is not shared.
        "b_result": Out(Halves),
    }
)


class Lmm(wiring.Component):
    """Two dual-ported banks, each two sub-banks of half a beat. A read takes one clock.

    A row of a sub-bank is a *group* of P elements, where a beat has P words. Half h of word group g
    is in row g of sub-bank `(g + h) % 2`, so shared group s is in row `s // 2` of sub-bank `s % 2`.
    Either way a word is in one row of both, and any two consecutive groups fit in one beat.

    The `pe` has both ports of one bank. In the other bank, `reading` reads on port A into
    `read_data`, and `writing` writes `write_data` on port B; sub-bank 0 has the low half of either.
    The sequencer keeps the PE and the beats apart, so nothing here waits. Reading a word on port A
    in the clock that it is written is undefined.
    """

    def __init__(self, *, bank_words: int, bus_bits: int) -> None:
        self._group_elements = bus_bits // WORD_BITS
        self._rows = bank_words // self._group_elements
        super().__init__(
            {
                "pe": In(PE_PORTS),
                "reading": In(Beat),
                "read_data": Out(bus_bits),
                "writing": In(Beat),
                "write_data": In(bus_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pe, elements = self.pe, self._group_elements
        group_bits = elements * ELEMENT_BITS

        # Access.
        a_row, b_row = wire(m, self._row(pe.a), "a_row"), wire(m, self._row(pe.b), "b_row")
        a_groups, b_groups = [[], []], [[], []]  # By sub-bank, and then by bank.
        for side in range(2):
            half = self._is_odd(pe.b) ^ side
            stored = pe.b_result[half].replicate(elements)
            stored_mask = pe.b_write.bit_select(half, 1) << self._position(pe.b)
            read, written = self.reading.parts[side], self.writing.parts[side]
            for bank in range(2):
                m.submodules[f"bank{bank}_{side}"] = rows = memory.Memory(
                    shape=group_bits, depth=self._rows, init=[], attrs={"no_rw_check": 1}
                )
                port_a, port_b = rows.read_port(), rows.read_port()
                store = rows.write_port(granularity=ELEMENT_BITS)
                executing = pe.bank == bank
                draining = self.reading.read & (self.reading.bank == bank)
                loading = self.writing.write & (self.writing.bank == bank)
                m.d.comb += [
                    port_a.en.eq(draining | (executing & pe.a_read)),
                    port_a.addr.eq(Mux(draining, read.row, a_row)),
                    port_b.en.eq(executing & pe.b_read),
                    port_b.addr.eq(Mux(loading, written.row, b_row)),
                    store.en.eq(Mux(loading, written.mask, Mux(executing, stored_mask, 0))),
                    store.addr.eq(port_b.addr),
                    store.data.eq(
                        Mux(loading, self.write_data.word_select(side, group_bits), stored)
                    ),
                ]
                a_groups[side].append(port_a.data)
                b_groups[side].append(port_b.data)

        # Select.
        pe_bank = staged(m, pe.bank, "pe_bank")
        m.d.comb += [
            pe.a_word.eq(self._word(staged(m, pe.a, "a_place"), pe_bank, a_groups)),
            pe.b_word.eq(self._word(staged(m, pe.b, "b_place"), pe_bank, b_groups)),
        ]
        read_bank = staged(m, self.reading.bank, "read_bank")
        m.d.comb += self.read_data.eq(Cat(Mux(read_bank, one, zero) for zero, one in a_groups))
        return m

    def _position(self, place: Any) -> Value:
        """In its group."""
        return place.address[: exact_log2(self._group_elements)]

    def _is_odd(self, place: Any) -> Value:
        """Whether its group is."""
        return place.address[exact_log2(self._group_elements)]

    def _row(self, place: Any) -> Value:
        group = place.address.shift_right(exact_log2(self._group_elements))
        return Mux(place.shared, group.shift_right(1), group)

    def _word(self, place: Any, bank: Value, groups: list[list[Value]]) -> Value:
        def element(group: Value) -> Value:
            is_alone = self._group_elements == 1
            return group if is_alone else group.word_select(self._position(place), ELEMENT_BITS)

        even, odd = (Mux(bank, element(one), element(zero)) for zero, one in groups)
        low_side = self._is_odd(place)
        high_side = Mux(place.shared, low_side, ~low_side)
        return Cat(Mux(side, odd, even) for side in (low_side, high_side))
