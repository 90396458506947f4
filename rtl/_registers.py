"""A lane's registers and counters, behind AXI4-Lite."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ._axi import AXI_LITE
from ._config import MOST_UNITS
from ._hdl import delayed
from ._register_map import IDENTITY, LANE_BYTES, Control, Counter, Register
from ._sequencer import HOST

_WORD = slice(2, exact_log2(LANE_BYTES))
_GAIN_BITS = MOST_UNITS.bit_length()  # No counter gains more in a clock than an op for each unit.


class Registers(wiring.Component):
    """Answers one read and one write at a time, each in the next clock.

    Unused addresses read as zero and ignore writes. While the lane is busy, each counter gains
    its member of `gains` every clock; a ring clears them all.
    """

    axil: In(AXI_LITE)
    host: Out(HOST)
    gains: In(wiring.Signature({counter.name.lower(): Out(_GAIN_BITS) for counter in Counter}))

    def __init__(self, *, config_word: int) -> None:
        self._config_word = config_word
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axil, host = self.axil, self.host
        values = {
            Register.IDENTITY.value: IDENTITY,
            Register.CONFIG.value: self._config_word,
            Register.STATUS.value: Cat(host.busy, host.fault),
            Register.LIST_ADDRESS.value: host.list_address,
            Register.LIST_LENGTH.value: host.list_length,
            Register.COMMAND.value: host.index,
        }

        # Count. The gains are registered to keep the long adders off the lane's other paths.
        for counter in Counter:
            name = counter.name.lower()
            count = Signal(64, name=name)
            gain = delayed(m, Mux(host.busy, getattr(self.gains, name), 0), f"{name}_gain")
            m.d.sync += count.eq(Mux(host.ring & ~host.busy, 0, count + gain))
            values |= {counter.value: count[:32], counter.value + 4: count[32:]}

        # Write. The handshake is registered, since AXI allows no path from an input to an output.
        accepting = Signal()
        m.d.comb += [axil.awready.eq(accepting), axil.wready.eq(accepting)]
        m.d.sync += accepting.eq(axil.awvalid & axil.wvalid & ~accepting & ~axil.bvalid)
        with m.If(axil.bready):
            m.d.sync += axil.bvalid.eq(0)
        with m.If(accepting):
            m.d.sync += axil.bvalid.eq(1)
            written = axil.awaddr[_WORD] << 2
            with m.If((written == Register.CONTROL) & axil.wstrb[0]):
                control = Control(axil.wdata[: Control.as_shape().size])
                m.d.comb += [host.ring.eq(control.ring), host.stop.eq(control.stop)]
            for register in (Register.LIST_ADDRESS, Register.LIST_LENGTH):
                for byte, strobe in enumerate(axil.wstrb):
                    with m.If((written == register) & strobe):
                        target = values[register].word_select(byte, 8)
                        m.d.sync += target.eq(axil.wdata.word_select(byte, 8))

        # Read.
        m.d.comb += axil.arready.eq(~axil.rvalid)
        with m.If(axil.rready):
            m.d.sync += axil.rvalid.eq(0)
        with m.If(axil.arvalid & axil.arready):
            m.d.sync += [axil.rvalid.eq(1), axil.rdata.eq(0)]
            with m.Switch(axil.araddr[_WORD]):
                for address, value in values.items():
                    with m.Case(address >> 2):
                        m.d.sync += axil.rdata.eq(value)
        return m
