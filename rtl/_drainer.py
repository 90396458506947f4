"""The drainer: reads the units' LMMs through the line, and makes the beats that memory writes."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from ._bursts import ends_window
from ._hdl import delayed, record, staged
from ._line import ELEMENT_BITS, Beat
from ._pipeline import DRAIN_CLOCKS, WRITE_RUNS
from ._runs import (
    BYTE_BITS,
    Bus,
    Kind,
    Run,
    by_element,
    field_bits,
    line_beat,
    swapped,
    write_layout,
)
from ._slicer import Slicer


class _Placing(data.Struct):
    """What the tail does with a slice's data."""

    element: field_bits("element")
    swapped: 1
    start: BYTE_BITS  # Of the slice, in a beat of memory.
    starts_early: 1  # It starts before the beat does, and `start` has wrapped.
    ends_beat: 1
    ends_burst: 1
    first_byte: BYTE_BITS  # Of the run, in this beat.
    last_byte: BYTE_BITS


class Drainer(wiring.Component):
    """Asks the line for a slice of its `runs` a clock, and narrows and aligns what comes back.

    A slice is the line's `beat` after one clock, when a run's last shows its kind on `ended`. It
    comes back on `tail_beat` and `tail_data`, and is `written` `DRAIN_CLOCKS` and a clock a unit
    after its slicing. The line cannot stall, so a slice waits until its beat of memory has a place.
    """

    def __init__(self, *, units: int, bus_bits: int) -> None:
        self._places = units + DRAIN_CLOCKS + 1  # Enough for a beat a clock.
        self._bus = Bus(bus_bits)
        super().__init__(
            {
                "runs": In(stream.Signature(Run)),
                "beat": Out(Beat),
                "ended": Out(stream.Signature(Kind, always_ready=True)),
                "tail_beat": In(Beat),
                "tail_data": In(bus_bits),
                "written": Out(stream.Signature(write_layout(bus_bits))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, layout = self._bus, write_layout(self._bus.bits)
        m.submodules.slicer = slicer = Slicer(loads=False, depth=WRITE_RUNS, bus_bits=bus.bits)
        m.submodules.placings = placings = fifo.SyncFIFOBuffered(
            width=_Placing.as_shape().size, depth=self._places
        )
        m.submodules.beats = beats = fifo.SyncFIFOBuffered(width=layout.size, depth=self._places)
        wiring.connect(m, wiring.flipped(self.runs), slicer.runs)

        # Slice. Each beat of memory is promised a place in `beats` before it is asked for.
        piece = slicer.slices.payload
        promised = Signal(range(self._places + 1))
        m.d.comb += slicer.slices.ready.eq(~piece.ends_beat | (promised != self._places))
        steps = slicer.slices.valid & slicer.slices.ready
        promises, frees = steps & piece.ends_beat, beats.r_rdy & beats.r_en
        with m.If(promises != frees):
            m.d.sync += promised.eq(Mux(frees, promised - 1, promised + 1))
        asks, piece = delayed(m, steps, "asks"), staged(m, piece, "asked_slice")

        # Ask.
        run, start = piece.run, bus.slice_start(piece.run)
        placing = record(
            m,
            _Placing,
            "placing",
            element=run.kind.element,
            swapped=run.swapped,
            start=start[: bus.byte_bits],
            starts_early=start < 0,
            ends_beat=piece.ends_beat,
            ends_burst=piece.ends_run | ends_window(run.address, bus),
            first_byte=run.address[: bus.byte_bits],
            last_byte=Mux(piece.ends_run, run.last_byte, bus.bytes - 1),
        )
        m.d.comb += [
            self.beat.eq(line_beat(m, run, "request")),
            self.beat.read.eq(asks),
            self.ended.valid.eq(asks & piece.ends_run),
            self.ended.payload.eq(run.kind),
            placings.w_en.eq(asks),
            placings.w_data.eq(placing),
            placings.r_en.eq(self.tail_beat.read),
        ]
        valid = delayed(m, self.tail_beat.read, "narrow_valid")
        placing = staged(m, _Placing(placings.r_data), "narrow_placing")

        # Narrow.
        narrowed = self._narrowed(swapped(self.tail_data, placing.swapped), placing.element)
        narrowed = staged(m, narrowed, "narrowed")
        valid, placing = delayed(m, valid, "align_valid"), staged(m, placing, "align_placing")

        # Align.
        aligned = staged(m, bus.rotated(narrowed, -placing.start), "aligned")
        fresh = staged(m, bus.bytes_from(Mux(placing.starts_early, 0, placing.start)), "fresh")
        valid, placing = delayed(m, valid, "merge_valid"), staged(m, placing, "merge_placing")

        # Merge. Bytes that pass the end of a beat have wrapped to their places in the next.
        gathered = Signal(bus.bits, reset_less=True)
        merged = bus.merged(fresh, aligned, gathered)
        with m.If(valid):
            m.d.sync += gathered.eq(Mux(placing.ends_beat, aligned, merged))
        strobes = bus.bytes_from(placing.first_byte) & ~(bus.bytes_from(placing.last_byte) << 1)
        m.d.comb += [
            beats.w_en.eq(valid & placing.ends_beat),
            beats.w_data.eq(
                record(m, layout, "merged", data=merged, strobes=strobes, last=placing.ends_burst)
            ),
            self.written.valid.eq(beats.r_rdy),
            self.written.payload.eq(beats.r_data),
            beats.r_en.eq(self.written.ready),
        ]
        return m

    def _narrowed(self, elements: Value, element: Value) -> Value:
        def lowest(bits: int) -> Value:
            return Cat(
                elements.word_select(n, ELEMENT_BITS)[:bits] for n in range(self._bus.elements)
            )

        return by_element(element, word=elements, half=lowest(ELEMENT_BITS // 2), byte=lowest(8))
