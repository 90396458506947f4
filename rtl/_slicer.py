"""The slicer: steps through each run's beats of memory and of the line together."""

from amaranth import Module, Mux
from amaranth.lib import fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from ._hdl import wire
from ._runs import Bus, Run, Slice


class Slicer(wiring.Component):
    """Queues up to `depth` `runs`, and offers their `slices` one a clock, with no gap between runs.

    A run's first slice comes three clocks after it was queued, or later. A run takes a clock for
    each beat of the line, and one more if a slice at its end lies across two beats of memory: the
    first slice if it `loads`, which needs both, or else the last, which must end both.
    """

    def __init__(self, *, loads: bool, depth: int, bus_bits: int) -> None:
        self._loads = loads
        self._depth = depth
        self._bus = Bus(bus_bits)
        super().__init__(
            {"runs": In(stream.Signature(Run)), "slices": Out(stream.Signature(Slice))}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, slices, piece = self._bus, self.slices, self.slices.payload
        m.submodules.queue = queue = fifo.SyncFIFOBuffered(
            width=Run.as_shape().size,
            depth=self._depth + 1,  # It counts its output's register.
        )
        m.d.comb += [
            queue.w_en.eq(self.runs.valid),
            queue.w_data.eq(self.runs.payload),
            self.runs.ready.eq(queue.w_rdy),
        ]

        # Decide.
        run = piece.run
        width = bus.slice_bytes(run.kind.element)
        is_final = wire(m, run.later_beats == 0, "is_final")
        m.d.comb += piece.ends_run.eq(is_final & (run.reach > run.last_byte))
        if self._loads:  # The next slice may need the next beat as well as this one.
            passes_beat = ~is_final & (run.reach + width > bus.bytes)
            m.d.comb += piece.moves.eq(is_final | (run.reach <= bus.bytes))
        else:
            passes_beat = run.reach >= bus.bytes
            m.d.comb += piece.moves.eq(1)
        m.d.comb += piece.ends_beat.eq(passes_beat | piece.ends_run)

        # Step.
        with m.If(~slices.valid | (slices.ready & piece.ends_run)):
            m.d.comb += queue.r_en.eq(1)
            m.d.sync += [slices.valid.eq(queue.r_rdy), run.eq(queue.r_data)]
        with m.Elif(slices.ready):
            gain = Mux(piece.moves, width, 0) - Mux(passes_beat, bus.bytes, 0)
            m.d.sync += run.reach.eq(run.reach + gain)
            with m.If(piece.moves):
                m.d.sync += [run.group.eq(run.group + 2), run.lead.eq(0)]
            with m.If(passes_beat):
                m.d.sync += [
                    run.address.eq(bus.next_beat(run.address)),
                    run.later_beats.eq(run.later_beats - 1),
                ]
        return m
