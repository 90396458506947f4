"""The processing element."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from . import _isa
from ._alu import Alu
from ._hdl import delayed, staged, wire
from ._isa import Access, Op, Source, Swizzle
from ._line import Pointers, Sent, Slot
from ._lmm import PE_PORTS

LATENCY = 10  # Clocks from a slot to its write, send or store.


class _Outcome(data.Struct):
    """Where an op's result goes."""

    write: 1
    send: 1
    store: 1
    target: 3
    column: 2
    address: _isa.ADDRESS_BITS


class Pe(wiring.Component):
    """Issues one op a clock on two 32-bit halves, for four columns in turn.

    `slot` names the step and column to run, and the PE never stalls. `write_program` and
    `write_register` store `setup_word` at `setup_address`; they must not overlap a run.
    """

    slot: In(Slot)
    pointers: In(Pointers)
    lmm: Out(PE_PORTS)
    received: In(Sent)
    received_word: In(64)
    sent: Out(Sent)
    sent_word: Out(64)
    issued: Out(1)
    write_program: In(1)
    write_register: In(1)
    setup_address: In(_isa.ADDRESS_BITS)
    setup_word: In(64)

    def __init__(self, *, ops: frozenset[Op]) -> None:
        self._ops = ops
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lmm = self.lmm
        m.submodules.registers = registers = _memory(64, _isa.REGISTER_WORDS)
        m.submodules.low = low = Alu(ops=self._ops, high=False)
        m.submodules.high = high = Alu(ops=self._ops, high=True)
        result = wire(m, Cat(low.result, high.result), "result")
        finished = Signal(_Outcome)

        # Fetch.
        step = self._fetch(m)
        slot = delayed(m, self.slot, "address_slot")
        pointers = staged(m, self.pointers, "address_pointers")

        # Address.
        index = _read(m, registers, Cat(step.index, slot.column))
        a_address = _address(m, step.port_a, pointers, index[:32], "a")
        b_address = _address(m, step.port_b, pointers, index[32:], "b")
        issued = wire(m, slot.valid & (step.op != Op.NOP), "issuing")
        access = step.port_b.access
        stores = (access == Access.STORE) | ((access == Access.STORE_LAST) & slot.last)
        effects = Mux(issued, Cat(step.write, step.send, stores), 0)
        destination = delayed(m, Cat(effects, step.target, slot.column), "destination")
        outcome = _Outcome(Cat(destination, b_address))
        op = delayed(m, Mux(slot.valid, step.op, Op.NOP), "access_op")
        a_read = delayed(m, slot.valid & _reads(step.port_a), "access_a_read")
        b_read = delayed(m, slot.valid & _reads(step.port_b), "access_b_read")
        c_source = Mux(step.clear & slot.first, Source.ZERO, step.c)
        operands = staged(m, Cat(step.a, step.b, c_source, step.immediate), "access_operands")
        m.d.comb += self.issued.eq(issued)

        # Access the LMM. A store from two steps ago has port B.
        with m.If(slot.valid):
            bank = staged(m, slot.bank, "bank")
        m.d.comb += [
            lmm.bank.eq(bank),
            lmm.a_read.eq(a_read),
            lmm.a_address.eq(a_address),
            lmm.b_read.eq(b_read & ~finished.store),
            lmm.b_write.eq(finished.store),
            lmm.b_address.eq(Mux(finished.store, finished.address, outcome.address)),
            lmm.b_result.eq(result),
        ]
        a_read = delayed(m, a_read, "select_a_read")
        b_read = delayed(m, lmm.b_read, "select_b_read")
        outcome = delayed(m, outcome, "select_outcome")
        op = delayed(m, op, "select_op")
        operands = staged(m, operands, "select_operands")

        # Select the operands.
        a, b = _isa.Operand(operands[:8]), _isa.Operand(operands[8:16])
        c_source, column = operands[16:20], outcome.column
        m.submodules.held = held = _memory(64, _isa.COLUMNS)
        m.submodules.line = line = _memory(64, _isa.COLUMNS)
        _write(m, held, b_read, column, lmm.b_word)
        _write(m, line, self.received.valid, self.received.column, self.received_word)
        words = {
            Source.IMMEDIATE: operands[20:].replicate(2),
            Source.PORT_A: Mux(a_read, lmm.a_word, 0),
            Source.PORT_B: Mux(b_read, lmm.b_word, _read(m, held, column)),
            Source.LINE: _read(m, line, column),
        }

        def word_from(source: Value) -> Value:
            word = Mux(source[3], _read(m, registers, Cat(source[:3], column)), 0)
            for case, choice in words.items():
                word = Mux(source == case, choice, word)
            return word

        a_word = staged(m, _swizzled(word_from(a.source), a.swizzle), "a_word")
        b_word = staged(m, _swizzled(word_from(b.source), b.swizzle), "b_word")
        c_word = staged(m, word_from(c_source), "convert_c")
        c_source = staged(m, c_source, "convert_c_source")
        a_format, b_format = (
            staged(m, a.conversion, "a_format"),
            staged(m, b.conversion, "b_format"),
        )
        op = delayed(m, op, "convert_op")

        # Compute. The column's last result is not in its register yet, so c takes a short cut.
        outcomes = {}
        for stage in ("convert", "multiply", "align", "add", "normalise", "round", "write"):
            outcomes[stage] = outcome = delayed(m, outcome, f"{stage}_outcome")
        c_word = staged(m, staged(m, c_word, "multiply_c"), "align_c")
        c_source = staged(m, c_source, "multiply_c_source")
        previous = outcomes["round"]
        bypass = staged(m, previous.write & (c_source == Cat(previous.target, 1)), "bypass")
        for half, alu in enumerate((low, high)):
            m.d.comb += [
                alu.op.eq(op),
                alu.a.eq(a_word.word_select(half, 32)),
                alu.a_format.eq(a_format),
                alu.b.eq(b_word.word_select(half, 32)),
                alu.b_format.eq(b_format),
                alu.c.eq(Mux(bypass, alu.result, c_word.word_select(half, 32))),
            ]

        # Write.
        m.d.comb += [
            finished.eq(outcome),
            self.sent.eq(Cat(finished.send, finished.column)),
            self.sent_word.eq(result),
        ]
        _write(
            m,
            registers,
            finished.write | self.write_register,
            Mux(self.write_register, self.setup_address, Cat(finished.target, finished.column)),
            Mux(self.write_register, self.setup_word, result),
        )
        return m

    def _fetch(self, m: Module) -> Any:
        """The step that `slot` named a clock ago."""
        parts = []
        for index, width in enumerate((64, _isa.Step.as_shape().size - 64)):
            m.submodules[f"program{index}"] = program = memory.Memory(
                shape=width, depth=_isa.STEPS * _isa.COLUMNS, init=[], attrs={"no_rw_check": 1}
            )
            writing = self.write_program & (self.setup_address[0] == index)
            _write(m, program, writing, self.setup_address[1:], self.setup_word)
            port = program.read_port()
            m.d.comb += [
                port.en.eq(self.slot.valid),
                port.addr.eq(Cat(self.slot.column, self.slot.step)),
            ]
            parts.append(port.data)
        return _isa.Step(Cat(parts))


def _memory(width: int, depth: int) -> memory.Memory:
    return memory.Memory(shape=width, depth=depth, init=[])


def _read(m: Module, storage: memory.Memory, address: Value) -> Value:
    port = storage.read_port(domain="comb")
    m.d.comb += port.addr.eq(address)
    return port.data


def _write(m: Module, storage: memory.Memory, enable: Value, address: Value, word: Value) -> None:
    port = storage.write_port()
    m.d.comb += [port.en.eq(enable), port.addr.eq(address), port.data.eq(word)]


def _reads(port: Any) -> Value:
    return port.access.matches(Access.READ, Access.LOOKUP)


def _address(m: Module, port: Any, pointers: Any, index: Value, name: str) -> Value:
    """The port's address, a clock later. The index is added last, since it is read last."""
    index = Mux(port.access == Access.LOOKUP, index[: _isa.ADDRESS_BITS], 0)
    base = (pointers[port.pointer] + port.offset)[: _isa.ADDRESS_BITS]
    address = staged(m, base, f"{name}_base") + staged(m, index, f"{name}_index")
    return wire(m, address[: _isa.ADDRESS_BITS], f"{name}_address")


def _swizzled(word: Value, swizzle: Value) -> Value:
    low, high = word[:32], word[32:]
    return Cat(
        Mux(swizzle.matches(Swizzle.HIGH, Swizzle.SWAP), high, low),
        Mux(swizzle.matches(Swizzle.LOW, Swizzle.SWAP), low, high),
    )
