"""The DMA: moves a command's words between memory and the line."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import fifo, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ._axi import axi_signature
from ._bursts import COUNT_BITS, Bursts
from ._hdl import delayed, staged
from ._isa import ADDRESS_BITS, Fault, Opcode, Transfer
from ._line import UNIT_BITS, Action, Beat

_ACTIONS = {
    Opcode.CONF: Action.PROGRAM,
    Opcode.REGV: Action.REGISTER,
    Opcode.LOAD: Action.WRITE,
    Opcode.DRAIN: Action.READ,
}


class Dma(wiring.Component):
    """Runs one valid `transfer` from `start`. Any other opcode reads into `fetched` instead.

    `busy` is high from the next clock to the end, and `transfer` must hold until then. LOAD and
    DRAIN move a beat a clock; CONF and REGV a word. The line cannot stall, so DRAIN asks only for
    beats that its FIFO has room for. `fault` holds until the next `start`.
    """

    def __init__(self, *, units: int, bus_bits: int) -> None:
        self._units = units
        self._bus_bits = bus_bits
        super().__init__(
            {
                "axi": Out(axi_signature(bus_bits)),
                "start": In(1),
                "transfer": In(Transfer),
                "busy": Out(1),
                "fault": Out(4),
                "fetched": Out(stream.Signature(bus_bits, always_ready=True)),
                "head_beat": Out(Beat),
                "head_data": Out(bus_bits),
                "tail_beat": In(Beat),
                "tail_data": In(bus_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        transfer, beat_words = self.transfer, self._bus_bits // 64
        beats = transfer.words[exact_log2(beat_words) :]
        depth = self._units + 8  # The round trip from a request to the bus.
        m.submodules.bursts = bursts = Bursts(bus_bits=self._bus_bits)
        m.submodules.drained = drained = fifo.SyncFIFOBuffered(width=self._bus_bits, depth=depth)
        wiring.connect(m, wiring.flipped(self.axi), bursts.axi)
        wiring.connect(m, drained.r_stream, bursts.written)
        m.d.comb += [
            bursts.start.eq(self.start),
            bursts.write.eq(transfer.opcode == Opcode.DRAIN),
            bursts.address.eq(transfer.address),
            bursts.beats.eq(beats),
            self.busy.eq(bursts.busy),
        ]

        # Decide whether a beat enters the line in this clock.
        action = Signal(3)
        by_word = action.matches(Action.PROGRAM, Action.REGISTER)
        word = Signal(range(beat_words))
        unasked = Signal(COUNT_BITS)
        in_flight = Signal(range(depth + 1))
        asking = (unasked != 0) & (in_flight != depth)
        advancing = asking | (bursts.read.valid & (action != Action.NONE))
        m.d.comb += [
            bursts.read.ready.eq(~by_word | (word == beat_words - 1)),
            self.fetched.valid.eq(bursts.read.valid & (action == Action.NONE)),
            self.fetched.payload.eq(bursts.read.payload),
        ]
        m.d.sync += [
            unasked.eq(unasked - asking),
            in_flight.eq(in_flight + asking - (drained.r_rdy & drained.r_en)),
        ]

        # Walk each chunk's addresses, then move on to the next units.
        address = Signal(ADDRESS_BITS)
        left = Signal.like(transfer.chunk)
        first_unit, last_unit = Signal(UNIT_BITS + 2), Signal(UNIT_BITS + 2)
        stride = Mux(by_word, 1, beat_words)
        past_the_tail = last_unit >= self._units
        overran = Signal()
        with m.If(advancing):
            m.d.sync += [address.eq(address + stride), left.eq(left - stride)]
            m.d.sync += word.eq(word + by_word)
            with m.If(past_the_tail):
                m.d.sync += overran.eq(1)
            with m.Elif(left == stride):
                m.d.sync += [
                    address.eq(transfer.offset),
                    left.eq(transfer.chunk),
                    first_unit.eq(first_unit + transfer.span),
                    last_unit.eq(last_unit + transfer.span),
                ]
        m.d.comb += self.fault.eq(Mux(overran, Fault.BAD_FIELD, bursts.fault))

        # The head of the line. Past the tail a beat names no unit, but DRAIN still counts it.
        units = Mux(past_the_tail, 1, Cat(first_unit[:UNIT_BITS], last_unit[:UNIT_BITS]))
        beat = Cat(Mux(advancing, action, Action.NONE), transfer.bank, address, units)
        with m.If(bursts.read.valid):
            payload = bursts.read.payload
            data = staged(m, Cat(payload.word_select(word, 64), payload[64:]), "data")
        m.d.comb += [
            self.head_beat.eq(delayed(m, beat, "beat")),
            self.head_data.eq(staged(m, data, "late_data")),
        ]

        # The tail.
        m.d.comb += [
            drained.w_en.eq(delayed(m, self.tail_beat.action == Action.READ, "arriving")),
            drained.w_data.eq(self.tail_data),
        ]

        with m.If(self.start):
            m.d.sync += [
                action.eq(Action.NONE),
                address.eq(transfer.offset),
                left.eq(transfer.chunk),
                first_unit.eq(transfer.first_unit),
                last_unit.eq(transfer.first_unit + transfer.span - 1),
                overran.eq(0),
            ]
            for opcode, case in _ACTIONS.items():
                with m.If(transfer.opcode == opcode):
                    m.d.sync += action.eq(case)
            with m.If(bursts.write):
                m.d.sync += unasked.eq(beats)
        return m
