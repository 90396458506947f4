"""Device memory in block RAM."""

from amaranth import Module, Mux, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ...rtl._axi import DECERR, OKAY, axi_signature


class DeviceMemory(wiring.Component):
    """An AXI4 subordinate that serves its `managers` in turn, a burst each, at a beat a clock.

    It starts at address zero, and answers DECERR past its end. Beats are as wide as the bus.
    """

    def __init__(self, *, managers: int, bus_bits: int, size: int) -> None:
        self._bus_bits = bus_bits
        self._depth = size * 8 // bus_bits
        super().__init__({"managers": In(axi_signature(bus_bits)).array(managers)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = memory.Memory(
            shape=self._bus_bits, depth=self._depth, init=[], attrs={"no_rw_check": 1}
        )
        load, store = words.read_port(), words.write_port(granularity=8)

        # Choose a manager. Only the handshakes need to be kept from the others.
        turn = Signal(range(len(self.managers)))
        axi = axi_signature(self._bus_bits).flip().create(path=("axi",))
        for index, manager in enumerate(self.managers):
            for name, member in axi.signature.members.items():
                ours, theirs = getattr(axi, name), getattr(manager, name)
                if member.flow == wiring.In:
                    with m.If(turn == index):
                        m.d.comb += ours.eq(theirs)
                elif name.endswith(("valid", "ready")):
                    m.d.comb += theirs.eq(ours & (turn == index))
                else:
                    m.d.comb += theirs.eq(ours)

        def pass_turn() -> None:
            m.d.sync += turn.eq(Mux(turn == len(self.managers) - 1, 0, turn + 1))
            m.next = "idle"

        # No burst crosses 4 KB, so each lies wholly inside the memory or wholly outside.
        beat_bits = exact_log2(self._bus_bits // 8)
        address, left = Signal(32 - beat_bits), Signal.like(axi.arlen)
        is_outside, fetched, fetched_last = Signal(), Signal(), Signal()
        m.d.comb += [load.addr.eq(address), store.addr.eq(address), store.data.eq(axi.wdata)]
        m.d.comb += [axi.rresp.eq(Mux(is_outside, DECERR, OKAY)), axi.bresp.eq(axi.rresp)]

        # Read. The block RAM's output is registered, since the lanes may be across the chip.
        m.d.comb += load.en.eq(~axi.rvalid | axi.rready)
        with m.If(load.en):
            m.d.sync += [fetched.eq(0), axi.rvalid.eq(fetched), axi.rlast.eq(fetched_last)]
            with m.If(fetched):
                m.d.sync += axi.rdata.eq(load.data)

        with m.FSM():
            with m.State("idle"):
                start = Mux(axi.arvalid, axi.araddr, axi.awaddr)[beat_bits:]
                m.d.comb += [axi.arready.eq(1), axi.awready.eq(~axi.arvalid)]
                m.d.sync += [address.eq(start), left.eq(axi.arlen)]
                m.d.sync += is_outside.eq(start[exact_log2(self._depth) :] != 0)
                with m.If(axi.arvalid):
                    m.next = "read"
                with m.Elif(axi.awvalid):
                    m.next = "write"
                with m.Else():
                    pass_turn()
            with m.State("read"), m.If(load.en):
                m.d.sync += [fetched.eq(1), fetched_last.eq(left == 0)]
                m.d.sync += [address.eq(address + 1), left.eq(left - 1)]
                with m.If(left == 0):
                    m.next = "finish_read"
            with m.State("finish_read"), m.If(axi.rvalid & axi.rready & axi.rlast):
                pass_turn()
            with m.State("write"):
                m.d.comb += axi.wready.eq(1)
                with m.If(axi.wvalid):
                    m.d.comb += store.en.eq(Mux(is_outside, 0, axi.wstrb))
                    m.d.sync += address.eq(address + 1)
                    with m.If(axi.wlast):
                        m.next = "respond"
            with m.State("respond"):
                m.d.comb += axi.bvalid.eq(1)
                with m.If(axi.bready):
                    pass_turn()
        return m
