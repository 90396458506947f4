"""The loop nest that paces an EXEC."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from . import _isa, _pe
from ._hdl import delayed, staged
from ._line import Pointers, Slot

FLUSH_CLOCKS = _pe.LATENCY + 2  # After the last slot, until the first unit has stored its result.


class Loops(wiring.Component):
    """From `start`, gives the line one slot a clock until the `command`'s loops end.

    It copies `command` and `ranges` at `start`. `busy` is high from the next clock until the last
    result is stored. `stop` ends the loops early.
    """

    start: In(1)
    stop: In(1)
    command: In(_isa.Exec)
    ranges: In(data.ArrayLayout(_isa.Pointer, _isa.POINTERS))
    busy: Out(1)
    bank: Out(1)
    slot: Out(Slot)
    pointers: Out(Pointers)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        with m.If(self.start):
            command = staged(m, self.command, "running")
            increments = [
                staged(m, pointer.increments, f"increments{n}")
                for n, pointer in enumerate(self.ranges)
            ]
        issuing, first = Signal(), Signal()
        column, step = Signal(2), Signal(8)
        left = [Signal(16, name=f"left{level}") for level in range(_isa.LOOPS)]
        pointers = Signal(Pointers)
        flushing = Signal(range(FLUSH_CLOCKS + 1))

        # A step lasts four clocks, so these are ready long before its last column needs them.
        body_ends = staged(m, step + 1 == command.epilogue, "body_ends")
        row_ends = staged(m, step + 1 == command.end, "row_ends")
        repeats = [staged(m, trips != 1, f"repeats{level}") for level, trips in enumerate(left)]

        def advance(level: int) -> None:
            m.d.sync += [
                step.eq(command.prologue if level else command.body),
                first.eq(level > 0),
                left[level].eq(left[level] - 1),
                *(left[inner].eq(command.trips[inner]) for inner in range(level)),
                *(p.eq(p + gains[level]) for p, gains in zip(pointers, increments, strict=True)),
            ]

        with m.If(issuing):
            m.d.sync += [column.eq(column + 1), flushing.eq(FLUSH_CLOCKS)]
            with m.If(column == _isa.COLUMNS - 1):
                with m.If(self.stop):
                    m.d.sync += issuing.eq(0)
                with m.Elif(body_ends & repeats[0]):
                    advance(0)
                with m.Elif(~row_ends):
                    m.d.sync += step.eq(step + 1)
                with m.Elif(repeats[1]):
                    advance(1)
                with m.Elif(repeats[2]):
                    advance(2)
                with m.Else():
                    m.d.sync += issuing.eq(0)
        with m.Elif(flushing != 0):
            m.d.sync += flushing.eq(flushing - 1)

        with m.If(self.start):
            m.d.sync += [
                issuing.eq(1),
                first.eq(1),
                step.eq(self.command.prologue),
                Cat(left).eq(self.command.trips),
                pointers.eq(Cat(pointer.base for pointer in self.ranges)),
            ]

        slot = Cat(issuing, column, step[:7], first, left[0] == 1, command.bank, command.units - 1)
        m.d.comb += [
            self.slot.eq(delayed(m, slot[: Slot.as_shape().size], "head_slot")),
            self.pointers.eq(staged(m, pointers, "head_pointers")),
            self.busy.eq(issuing | (flushing != 0)),
            self.bank.eq(command.bank),
        ]
        return m
