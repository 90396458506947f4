"""The lane's AXI4 manager."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ._axi import ADDRESS_CHANNEL, DECERR, INCR, SLVERR, axi_signature
from ._hdl import record
from ._isa import Element, Fault, Opcode
from ._pipeline import UNANSWERED_WRITES
from ._runs import FAULT_BITS, Bus, Run, read_layout, write_layout

# Bursts end at multiples of this, so none crosses 4 KB or has over 256 beats on any bus.
WINDOW_BYTES = 2048
_MODIFIABLE_BUFFERABLE = 0b0011
_ADDRESS_BITS, _LENGTH_BITS = (ADDRESS_CHANNEL[name].shape for name in ("addr", "len"))


class _Burst(data.Struct):
    write: 1
    address: _ADDRESS_BITS
    later_beats: _LENGTH_BITS


def ends_window(address: Value, bus: Bus) -> Value:
    """Whether `address` is in the last beat of its window."""
    return _window_beat(address, bus).all()


def _window_beat(address: Value, bus: Bus) -> Value:
    return address[bus.byte_bits : exact_log2(WINDOW_BYTES)]


class Bursts(wiring.Component):
    """Gives `axi` the bursts of its `runs`, and passes on the beats `read` and `written`.

    A run's first address comes `ADDRESS_CLOCKS` after it is taken. It then counts through the run
    at a beat a clock and starts a burst at each window, so where the windows fall costs no time.
    `writing` is high until every write has its response, and `fault` shows a bad one.
    """

    def __init__(self, *, bus_bits: int) -> None:
        self._bus = Bus(bus_bits)
        super().__init__(
            {
                "axi": Out(axi_signature(bus_bits)),
                "runs": In(stream.Signature(Run)),
                "read": Out(stream.Signature(read_layout(bus_bits))),
                "written": In(stream.Signature(write_layout(bus_bits))),
                "writing": Out(1),
                "fault": Out(FAULT_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi, bus = self.axi, self._bus
        # Two places keep the bus's handshakes off the walker's.
        m.submodules.queue = queue = fifo.SyncFIFO(width=_Burst.as_shape().size, depth=2)
        unanswered = Signal(range(UNANSWERED_WRITES + 1))

        # Count.
        run = Signal(Run, reset_less=True)
        active = Signal()
        starts_burst = Signal()
        has_room = queue.w_rdy & (unanswered < UNANSWERED_WRITES)
        m.d.comb += self.runs.ready.eq(~active | (has_room & (run.later_beats == 0)))
        with m.If(self.runs.ready):
            m.d.sync += [active.eq(self.runs.valid), run.eq(self.runs.payload), starts_burst.eq(1)]
        with m.Elif(has_room):
            m.d.sync += [
                run.address.eq(bus.next_beat(run.address)),
                run.later_beats.eq(run.later_beats - 1),
                starts_burst.eq(ends_window(run.address, bus)),
            ]
        in_window = ~_window_beat(run.address, bus)  # The beats after this one.
        burst = record(
            m,
            _Burst,
            "burst",
            write=run.kind.opcode == Opcode.DRAIN,
            address=run.address & -bus.bytes,
            later_beats=Mux(run.later_beats < in_window, run.later_beats, in_window),
        )
        m.d.comb += [
            queue.w_en.eq(active & has_room & starts_burst & (run.kind.element != Element.ZERO)),
            queue.w_data.eq(burst),
        ]

        # Addresses.
        oldest = _Burst(queue.r_data)
        for channel, is_chosen in (("ar", ~oldest.write), ("aw", oldest.write)):
            fields = {
                "addr": oldest.address,
                "len": oldest.later_beats,
                "size": bus.byte_bits,
                "burst": INCR,
                "cache": _MODIFIABLE_BUFFERABLE,
                "valid": queue.r_rdy & is_chosen,
            }
            m.d.comb += [getattr(axi, channel + name).eq(value) for name, value in fields.items()]
        m.d.comb += queue.r_en.eq(Mux(oldest.write, axi.awready, axi.arready))

        # Data.
        m.d.comb += [
            self.read.payload.data.eq(axi.rdata),
            self.read.payload.fault.eq(_fault(axi.rresp, Fault.READ_SLVERR, Fault.READ_DECERR)),
            self.read.valid.eq(axi.rvalid),
            axi.rready.eq(self.read.ready),
            axi.wdata.eq(self.written.payload.data),
            axi.wstrb.eq(self.written.payload.strobes),
            axi.wlast.eq(self.written.payload.last),
            axi.wvalid.eq(self.written.valid),
            self.written.ready.eq(axi.wready),
        ]

        # Responses.
        with m.If((queue.w_en & burst.write) != axi.bvalid):
            m.d.sync += unanswered.eq(Mux(axi.bvalid, unanswered - 1, unanswered + 1))
        m.d.comb += [
            axi.bready.eq(1),
            self.writing.eq((active & burst.write) | (unanswered != 0)),
        ]
        with m.If(axi.bvalid):
            m.d.comb += self.fault.eq(_fault(axi.bresp, Fault.WRITE_SLVERR, Fault.WRITE_DECERR))
        return m


def _fault(response: Value, on_slverr: Fault, on_decerr: Fault) -> Value:
    return Mux(response == DECERR, on_decerr, Mux(response == SLVERR, on_slverr, Fault.NONE))
