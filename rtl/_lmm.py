"""A unit's local memory."""

from amaranth import Module, Mux
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ._hdl import staged
from ._isa import ADDRESS_BITS

PE_PORTS = wiring.Signature(
    {
        "bank": Out(1),
        "a_read": Out(1),
        "a_address": Out(ADDRESS_BITS),
        "a_word": In(64),
        "b_read": Out(1),
        "b_write": Out(1),
        "b_address": Out(ADDRESS_BITS),
        "b_word": In(64),
        "b_result": Out(64),
    }
)


class Lmm(wiring.Component):
    """Two dual-ported banks, each a bus beat wide. A read's data is valid in the next clock.

    The PE has both ports of one bank, a word at a time. The DMA reads whole beats on the other
    bank's port A, and writes them on its port B. The sequencer keeps the two apart, so nothing
    here waits. Reading a word on port A in the clock that it is written is undefined.
    """

    def __init__(self, *, bank_words: int, bus_bits: int) -> None:
        self._bus_bits = bus_bits
        self._row_words = bus_bits // 64
        self._bank_words = bank_words
        super().__init__(
            {
                "pe": In(PE_PORTS),
                "read": In(1),
                "read_bank": In(1),
                "read_address": In(ADDRESS_BITS),
                "read_data": Out(bus_bits),
                "write": In(1),
                "write_bank": In(1),
                "write_address": In(ADDRESS_BITS),
                "write_data": In(bus_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pe, words = self.pe, self._row_words
        word = slice(exact_log2(words))
        row = slice(exact_log2(words), exact_log2(self._bank_words))

        # Access.
        a_rows, b_rows = [], []
        for index in range(2):
            m.submodules[f"bank{index}"] = bank = memory.Memory(
                shape=self._bus_bits,
                depth=self._bank_words // words,
                init=[],
                attrs={"no_rw_check": 1},
            )
            port_a, port_b, store = (
                bank.read_port(),
                bank.read_port(),
                bank.write_port(granularity=64),
            )
            executing = pe.bank == index
            draining = self.read & (self.read_bank == index)
            loading = self.write & (self.write_bank == index)
            stored_word = Mux(executing & pe.b_write, 1 << pe.b_address[word], 0)
            m.d.comb += [
                port_a.en.eq(draining | (executing & pe.a_read)),
                port_a.addr.eq(Mux(draining, self.read_address, pe.a_address)[row]),
                port_b.en.eq(executing & pe.b_read),
                port_b.addr.eq(Mux(loading, self.write_address, pe.b_address)[row]),
                store.en.eq(Mux(loading, 2**words - 1, stored_word)),
                store.addr.eq(port_b.addr),
                store.data.eq(Mux(loading, self.write_data, pe.b_result.replicate(words))),
            ]
            a_rows.append(port_a.data)
            b_rows.append(port_b.data)

        # Select.
        pe_bank = staged(m, pe.bank, "pe_bank")
        for rows, address, result, name in (
            (a_rows, pe.a_address, pe.a_word, "a_position"),
            (b_rows, pe.b_address, pe.b_word, "b_position"),
        ):
            position = staged(m, address[word], name) if words > 1 else 0
            first, second = (data.word_select(position, 64) for data in rows)
            m.d.comb += result.eq(Mux(pe_bank, second, first))
        dma_bank = staged(m, self.read_bank, "dma_bank")
        m.d.comb += self.read_data.eq(Mux(dma_bank, a_rows[1], a_rows[0]))
        return m
