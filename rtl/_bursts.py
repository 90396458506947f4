"""The lane's AXI4 manager: one run of beats at a time, read or written."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ._axi import DECERR, INCR, axi_signature
from ._isa import Fault

# Bursts end at multiples of this, so none crosses 4 KB or has over 256 beats on any bus.
WINDOW_BYTES = 2048
COUNT_BITS = 24
_MODIFIABLE_BUFFERABLE = 0b0011


class Bursts(wiring.Component):
    """On `start`, reads `beats` from `address` into `read`, or writes them from `written`.

    `busy` is high from the next clock until the last beat or response. Addresses run ahead of the
    data, so memory's latency is paid once. After an error the run still finishes, as AXI demands,
    and `fault` holds the error until the next `start`.
    """

    def __init__(self, *, bus_bits: int) -> None:
        self._beat_bytes = bus_bits // 8
        super().__init__(
            {
                "axi": Out(axi_signature(bus_bits)),
                "start": In(1),
                "write": In(1),
                "address": In(32),
                "beats": In(COUNT_BITS),
                "busy": Out(1),
                "fault": Out(4),
                "read": Out(stream.Signature(bus_bits)),
                "written": In(stream.Signature(bus_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi = self.axi
        size = exact_log2(self._beat_bytes)
        window_bits = exact_log2(WINDOW_BYTES) - size
        writing = Signal()

        # Addresses, counted in beats. The first burst runs to the end of its window.
        address = Signal(32 - size)
        unrequested = Signal(COUNT_BITS)
        requesting = Signal()
        room = ~address[:window_bits]  # Like AXI's lengths, this and `unrequested` are one short.
        is_final = unrequested <= room
        for channel, enabled in (("ar", ~writing), ("aw", writing)):
            fields = {
                "addr": address << size,
                "len": Mux(is_final, unrequested, room),
                "size": size,
                "burst": INCR,
                "cache": _MODIFIABLE_BUFFERABLE,
                "valid": requesting & enabled,
            }
            m.d.comb += [getattr(axi, channel + name).eq(value) for name, value in fields.items()]
        write_requested = axi.awvalid & axi.awready
        with m.If((axi.arvalid & axi.arready) | write_requested):
            m.d.sync += [
                address.eq((address[window_bits:] + 1) << window_bits),
                unrequested.eq(unrequested - room - 1),
                requesting.eq(~is_final),
            ]

        # Data.
        unmoved = Signal(COUNT_BITS)
        position = Signal(window_bits)
        m.d.comb += [
            self.read.payload.eq(axi.rdata),
            self.read.valid.eq(axi.rvalid),
            axi.rready.eq(self.read.ready),
            axi.wdata.eq(self.written.payload),
            axi.wstrb.eq(-1),
            axi.wlast.eq(position.all() | (unmoved == 1)),
            axi.wvalid.eq(self.written.valid),
            self.written.ready.eq(axi.wready),
        ]
        beat_read = axi.rvalid & axi.rready
        with m.If(beat_read | (axi.wvalid & axi.wready)):
            m.d.sync += [unmoved.eq(unmoved - 1), position.eq(position + 1)]

        # Responses.
        unanswered = Signal(COUNT_BITS + 1 - window_bits)
        m.d.comb += [axi.bready.eq(1), self.busy.eq(Cat(requesting, unmoved, unanswered) != 0)]
        m.d.sync += unanswered.eq(unanswered + write_requested - axi.bvalid)
        with m.If(beat_read & axi.rresp[1]):
            m.d.sync += self.fault.eq(
                Mux(axi.rresp == DECERR, Fault.READ_DECERR, Fault.READ_SLVERR)
            )
        with m.If(axi.bvalid & axi.bresp[1]):
            m.d.sync += self.fault.eq(
                Mux(axi.bresp == DECERR, Fault.WRITE_DECERR, Fault.WRITE_SLVERR)
            )

        with m.If(self.start):
            m.d.sync += [
                writing.eq(self.write),
                address.eq(self.address[size:]),
                position.eq(self.address[size:]),
                unrequested.eq(self.beats - 1),
                unmoved.eq(self.beats),
                requesting.eq(1),
                self.fault.eq(Fault.NONE),
            ]
        return m
