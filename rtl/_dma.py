"""The DMA: moves the runs of transfers between memory and the lane.

walker -+-> bursts <---> memory
        +-> loader ----> the line, the program, the base registers and the sequencer's commands
        +-> drainer <--> the line
"""

from typing import Any

from amaranth import Module, Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ._axi import axi_signature
from ._bursts import Bursts
from ._drainer import Drainer
from ._hdl import any_open, delayed
from ._isa import Fault, Opcode, Transfer
from ._line import Beat
from ._loader import Loader
from ._pipeline import LOAD_CLOCKS, READ_RUNS, WALKER_CLOCKS, WRITE_RUNS
from ._runs import FAULT_BITS, FETCH, Kind, fill_signature, read_layout
from ._walker import Walker

_IN_SLICER = 2  # Runs: the one at its queue's output, and the one being sliced.
_OUTSIDE_QUEUE = WALKER_CLOCKS + _IN_SLICER + LOAD_CLOCKS


class Pending(data.Struct):
    """What the runs that have begun, and are not complete, do."""

    fetches: 1
    reads: 1  # For CONF, RANGE or LOAD.
    writes: 1
    program: 1
    bases: 1
    banks: data.ArrayLayout(1, 2)  # A DRAIN has done with its bank before its writes end.


def dma_signature(bus_bits: int) -> wiring.Signature:
    """As the sequencer sees the DMA."""
    return wiring.Signature(
        {
            "start": Out(1),  # Never a read while writes are pending, or the reverse, but a fetch.
            "transfer": Out(Transfer),  # A valid one, or a FETCH. It holds while `walking`.
            "walking": In(1),  # From the clock after `start` until the last run has begun.
            "stop": Out(1),  # Ends the walk. The runs that have begun complete, as AXI demands.
            "overran": In(1),  # The last walk ended at a run that was past the lane.
            "pending": In(Pending),
            "fault": In(FAULT_BITS),  # The first bad response since `clear`, but for fetches.
            "clear": Out(1),
            "commands": In(stream.Signature(read_layout(bus_bits), always_ready=True)),
        }
    )


class Dma(wiring.Component):
    """Runs the transfers that `control` starts, in order, on `axi` and at a beat a clock.

    A transfer can start while the runs of earlier ones await their data. `head_beat` and
    `head_data` enter the line, `tail_beat` and `tail_data` leave it, and CONF writes `program`.
    `reading` shows the kind of read that is under way.
    """

    def __init__(self, *, units: int, bus_bits: int) -> None:
        self._units = units
        self._bus_bits = bus_bits
        super().__init__(
            {
                "control": In(dma_signature(bus_bits)),
                "axi": Out(axi_signature(bus_bits)),
                "program": Out(fill_signature(bus_bits)),
                "head_beat": Out(Beat),
                "head_data": Out(bus_bits),
                "tail_beat": In(Beat),
                "tail_data": In(bus_bits),
                "reading": Out(stream.Signature(Kind, always_ready=True)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        control, units, bus_bits = self.control, self._units, self._bus_bits
        m.submodules.walker = walker = Walker(units=units, bus_bits=bus_bits)
        m.submodules.bursts = bursts = Bursts(bus_bits=bus_bits)
        m.submodules.loader = loader = Loader(bus_bits=bus_bits)
        m.submodules.drainer = drainer = Drainer(units=units, bus_bits=bus_bits)

        # Walk. Each run goes to the bursts and to its direction's slicer in the same clock.
        runs = walker.runs
        is_drain, taken = runs.payload.kind.opcode == Opcode.DRAIN, runs.valid & runs.ready
        slicer_is_ready = Mux(is_drain, drainer.runs.ready, loader.runs.ready)
        m.d.comb += [
            walker.start.eq(control.start),
            walker.stop.eq(control.stop),
            walker.transfer.eq(control.transfer),
            control.walking.eq(walker.busy),
            control.overran.eq(walker.overran),
            runs.ready.eq(bursts.runs.ready & slicer_is_ready),
            *(block.runs.payload.eq(runs.payload) for block in (bursts, loader, drainer)),
            bursts.runs.valid.eq(taken),
            loader.runs.valid.eq(taken & ~is_drain),
            drainer.runs.valid.eq(taken & is_drain),
        ]

        # Memory, and the memories of the head.
        wiring.connect(m, wiring.flipped(self.axi), bursts.axi)
        wiring.connect(m, bursts.read, loader.read)
        wiring.connect(m, drainer.written, bursts.written)
        wiring.connect(m, loader.bases, walker.fill)
        wiring.connect(m, loader.program, wiring.flipped(self.program))
        wiring.connect(m, loader.commands, wiring.flipped(control.commands))
        wiring.connect(m, loader.working, wiring.flipped(self.reading))

        # The line.
        beat = Beat(Mux(drainer.beat.read, drainer.beat.as_value(), loader.beat.as_value()))
        m.d.comb += [
            self.head_beat.eq(delayed(m, beat, "beat")),
            self.head_data.eq(loader.data),
            drainer.tail_beat.eq(self.tail_beat),
            drainer.tail_data.eq(self.tail_data),
        ]

        # What is pending.
        def pending(name: str, opcode: int, bank: int | None = None) -> Value:
            def shows(kinds: Any) -> Value:
                in_bank = 1 if bank is None else kinds.payload.bank == bank
                return kinds.valid & (kinds.payload.opcode == opcode) & in_bank

            block, queued = (drainer, WRITE_RUNS) if opcode == Opcode.DRAIN else (loader, READ_RUNS)
            most = queued + _OUTSIDE_QUEUE
            return any_open(m, shows(walker.begun), shows(block.ended), most, f"pending_{name}")

        loads = [pending(f"loads{bank}", Opcode.LOAD, bank) for bank in range(2)]
        drains = [pending(f"drains{bank}", Opcode.DRAIN, bank) for bank in range(2)]
        flags = control.pending
        m.d.comb += [
            flags.fetches.eq(pending("fetches", FETCH)),
            flags.program.eq(pending("steps", Opcode.CONF)),
            flags.bases.eq(pending("bases", Opcode.RANGE)),
            *(flags.banks[bank].eq(loads[bank] | drains[bank]) for bank in range(2)),
            flags.reads.eq(flags.program | flags.bases | loads[0] | loads[1]),
            flags.writes.eq(drains[0] | drains[1] | bursts.writing),
        ]

        # Faults. Only one direction is under way, so only one of the two can show any.
        with m.If(control.clear):
            m.d.sync += control.fault.eq(Fault.NONE)
        with m.Elif(control.fault == Fault.NONE):
            m.d.sync += control.fault.eq(loader.fault | bursts.fault)
        return m
