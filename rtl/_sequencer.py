"""The sequencer: fetches a command list, checks each command, and starts it when it is safe."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import fifo, stream, wiring
from amaranth.lib.wiring import In, Out

from . import _isa
from ._bursts import COUNT_BITS
from ._hdl import staged
from ._isa import COMMAND_BYTES, COMMANDS_PER_FETCH, Fault, Opcode
from ._loops import Loops

HOST = wiring.Signature(
    {
        "ring": Out(1),
        "stop": Out(1),
        "list_address": Out(32),
        "list_length": Out(32),
        "busy": In(1),
        "fault": In(4),
        "index": In(32),
    }
)


class Sequencer(wiring.Component):
    """Runs the host's list in order, from `ring` until `busy` falls.

    A transfer holds up the list until it ends. An EXEC does not, so transfers on the other bank
    overlap it; anything else that could see its effects waits, and raises `stalled`. `phase` is
    the opcode being worked on, if any. A fault ends the list once the lane is quiet.
    """

    def __init__(self, *, units: int, bank_words: int, bus_bits: int) -> None:
        self._units = units
        self._bank_words = bank_words
        self._bus_bits = bus_bits
        self.loops = Loops()
        super().__init__(
            {
                "host": In(HOST),
                "dma_start": Out(1),
                "dma_transfer": Out(_isa.Transfer),
                "dma_busy": In(1),
                "dma_fault": In(4),
                "fetched": In(stream.Signature(bus_bits, always_ready=True)),
                "phase": Out(4),
                "stalled": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        host, command_beats = self.host, COMMAND_BYTES * 8 // self._bus_bits
        m.submodules.loops = loops = self.loops
        m.submodules.queue = queue = fifo.SyncFIFO(
            width=self._bus_bits, depth=COMMANDS_PER_FETCH * command_beats
        )
        m.d.comb += [queue.w_en.eq(self.fetched.valid), queue.w_data.eq(self.fetched.payload)]

        command = Signal(COMMAND_BYTES * 8, reset_less=True)
        transfer, run = (_view(layout, command) for layout in (_isa.Transfer, _isa.Exec))
        opcode = transfer.opcode
        m.d.comb += [self.dma_transfer.eq(transfer), loops.command.eq(run)]
        address, left = Signal(32), Signal(32)
        beat = Signal(range(command_beats))
        stopping = Signal()
        m.d.sync += stopping.eq(host.busy & (stopping | host.stop))
        m.d.comb += loops.stop.eq(stopping)

        # The last unit ends an EXEC a line's length after the first.
        settling = Signal(range(self._units + 1))
        m.d.sync += settling.eq(Mux(loops.busy, self._units, settling - (settling != 0)))

        def fail(fault: Value | Fault) -> None:
            m.d.sync += host.fault.eq(fault)
            m.next = "finish"

        def retire() -> None:
            m.d.sync += [host.index.eq(host.index + 1), left.eq(left - 1)]
            m.next = "next"

        with m.FSM() as fsm:
            with m.State("idle"), m.If(host.ring):
                m.d.sync += [address.eq(host.list_address), left.eq(host.list_length)]
                m.d.sync += [host.index.eq(0), host.fault.eq(Fault.NONE)]
                m.next = "next"

            with m.State("next"):
                with m.If(stopping):
                    fail(Fault.STOPPED)
                with m.Elif(left == 0):
                    m.next = "finish"
                with m.Elif(queue.r_rdy):
                    m.next = "assemble"
                with m.Elif(address % COMMAND_BYTES != 0):
                    fail(Fault.BAD_FIELD)
                with m.Else():
                    count = Mux(left < COMMANDS_PER_FETCH, left[:3], COMMANDS_PER_FETCH)
                    m.d.sync += [opcode.eq(0), transfer.address.eq(address)]
                    m.d.sync += transfer.words.eq(count * (COMMAND_BYTES // 8))
                    m.d.sync += address.eq(address + COMMANDS_PER_FETCH * COMMAND_BYTES)
                    m.next = "request"

            with m.State("request"):
                m.d.comb += self.dma_start.eq(1)
                m.next = "fetch"

            with m.State("fetch"), m.If(~self.dma_busy):
                with m.If(self.dma_fault != Fault.NONE):
                    fail(self.dma_fault)
                with m.Else():
                    m.next = "assemble"

            with m.State("assemble"):
                m.d.comb += queue.r_en.eq(1)
                m.d.sync += [command.eq(Cat(command[self._bus_bits :], queue.r_data))]
                m.d.sync += beat.eq(beat + 1)
                with m.If(beat == command_beats - 1):
                    m.next = "check"

            with m.State("check"):
                problem = staged(m, self._problem(transfer, run), "problem")
                m.next = "dispatch"

            with m.State("dispatch"):
                on_other_bank = opcode.matches(Opcode.LOAD, Opcode.DRAIN) & (run.bank != loops.bank)
                with m.If(problem != Fault.NONE):
                    fail(problem)
                with m.Elif(opcode == Opcode.RANGE):
                    m.d.comb += self.phase.eq(opcode)
                    m.d.sync += loops.ranges.eq(_view(_isa.Range, command).pointers)
                    retire()
                with m.Elif(loops.busy & ~on_other_bank):
                    m.d.comb += self.stalled.eq(1)
                with m.Elif(opcode == Opcode.EXEC):
                    m.d.comb += loops.start.eq(1)
                    retire()
                with m.Else():
                    m.d.comb += self.dma_start.eq(1)
                    m.next = "transfer"

            with m.State("transfer"):
                m.d.comb += self.phase.eq(opcode)
                with m.If(~self.dma_busy):
                    with m.If(self.dma_fault != Fault.NONE):
                        fail(self.dma_fault)
                    with m.Else():
                        retire()

            with m.State("finish"):
                m.d.comb += queue.r_en.eq(1)  # A fault leaves commands behind.
                with m.If(stopping & (host.fault == Fault.NONE)):
                    m.d.sync += host.fault.eq(Fault.STOPPED)
                with m.If(~loops.busy & (settling == 0) & ~queue.r_rdy):
                    m.next = "idle"

        m.d.comb += host.busy.eq(~fsm.ongoing("idle"))
        return m

    def _problem(self, transfer: Any, run: Any) -> Value:
        """The fault that a command's own fields call for."""
        opcode, beat_words = transfer.opcode, self._bus_bits // 64
        in_lmm = opcode.matches(Opcode.LOAD, Opcode.DRAIN)
        capacity = Mux(opcode == Opcode.CONF, _isa.PROGRAM_WORDS, _isa.REGISTER_WORDS)
        transfer_is_valid = Cat(
            transfer.words != 0,
            transfer.words < 2**COUNT_BITS,
            transfer.words % beat_words == 0,
            transfer.address % (8 * beat_words) == 0,
            transfer.chunk != 0,
            transfer.offset + transfer.chunk <= Mux(in_lmm, self._bank_words, capacity),
            ~in_lmm | ((transfer.offset | transfer.chunk) % beat_words == 0),
            Mux(opcode == Opcode.DRAIN, transfer.span == 1, transfer.span != 0),
            transfer.first_unit + transfer.span <= self._units,
        ).all()
        exec_is_valid = Cat(
            run.units != 0,
            run.units <= self._units,
            run.prologue <= run.body,
            run.body < run.epilogue,
            run.epilogue <= run.end,
            run.end <= _isa.STEPS,
            *(trips != 0 for trips in run.trips),
        ).all()
        is_valid = (opcode == Opcode.RANGE) | Mux(
            opcode == Opcode.EXEC, exec_is_valid, transfer_is_valid
        )
        problem = Mux(is_valid, Fault.NONE, Fault.BAD_FIELD)
        return Mux(opcode.matches(*Opcode), problem, Fault.BAD_OPCODE)


def _view(layout: Any, command: Value) -> Any:
    return layout(command[: layout.as_shape().size])
