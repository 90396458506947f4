"""Valid programs that use every command, op, operand source and addressing mode."""

import random
from collections.abc import Sequence

import numpy as np

from ...rtl import Config, _isa
from ...rtl._config import bank_words, beat_words
from ...rtl._isa import COLUMNS, STEP_WORDS, STEPS, Access, Format, Op, Opcode, Source, Swizzle
from . import _operands
from ._program import Builder, Fields, Program, encode_steps
from ._softfloat import Bits

_ADDRESSES = 2**_isa.ADDRESS_BITS
_WINDOW = 96  # Words. Most accesses fall in one window, so that they meet and are drained.
_OPS = (*Op, Op.NOP, Op.FMA, Op.ADD, Op.ADD, Op.MERGE)
_REGISTERS = tuple(Source.REGISTER + n for n in range(_isa.REGISTERS))
_SOURCES = (*Source, Source.PORT_A, Source.PORT_B, Source.LINE, *_REGISTERS[1:])
_FORMATS = (*Format, *[Format.RAW] * 4)
_A_ACCESSES = (Access.IDLE, Access.READ, Access.READ, Access.READ, Access.LOOKUP)
_B_ACCESSES = (*Access, Access.READ, Access.STORE)


class RandomProgram(Builder):
    """Draws commands one at a time. `real` operands, if any, are mixed into their data."""

    def __init__(self, config: Config, rng: np.random.Generator, real: Bits | None = None) -> None:
        super().__init__(config, rng)
        self.draw = random.Random(int(rng.integers(2**63)))  # Far quicker for single numbers.
        self._real = real
        self._bank, self._beat = bank_words(config), beat_words(config)
        self._window = self.draw.randrange(0, self._bank - _WINDOW + 1, self._beat)
        self.bases = [self.draw.randrange(_ADDRESSES) for _ in range(_isa.POINTERS)]
        self._immediates = _operands.mixed(rng, 32).tolist()

    def words(self, count: int) -> np.ndarray:
        return _operands.words(self.rng, count, self._real)

    def steps(self, count: int) -> list[Fields]:
        """Each column of `count` steps."""
        return [self._step() for _ in range(count * COLUMNS)]

    def fill(self) -> Program:
        """Sets all that a unit keeps, so that what follows does not depend on what went before."""
        units = self.config.units
        self.configure(self.steps(STEPS))
        self.transfer(Opcode.REGV, self.words(_isa.REGISTER_WORDS), span=units)
        for bank in (0, 1):
            self.transfer(Opcode.LOAD, self.words(self._bank), bank=bank, span=units)
        self.configure([{"op": Op.ADD, "send": 1, "port_b": {"access": Access.READ}}] * COLUMNS)
        self.add_range()
        self.execute((0, 0, 1, 1), (1, 1, 1))
        return self.build()

    def work(self) -> Program:
        banks = {self.add_pass() for _ in range(self.draw.randint(1, 3))}
        if self.draw.random() < 0.5:
            self._store_registers(min(banks))
        for bank in banks:
            words = _WINDOW * self.config.units
            self.drain(words, bank=bank, offset=self._window, chunk=_WINDOW)
        return self.build()

    def drain_all(self) -> Program:
        for bank in (0, 1):
            self.drain(self._bank * self.config.units, bank=bank, chunk=self._bank)
        return self.build()

    def add_pass(self) -> int:
        """An EXEC, with transfers before and beside it. Returns its bank."""
        draw = self.draw
        length = draw.choice([1, 2, 3, 4, 6, 9])
        first = draw.choice([0, STEPS - length, *draw.sample(range(STEPS - length), 4)])
        self.configure(self.steps(length), first)
        for _ in range(draw.randint(0, 2)):
            start = first * COLUMNS * STEP_WORDS
            self.add_transfer(Opcode.CONF, range(start, start + length * COLUMNS * STEP_WORDS))
        self._add_transfers([Opcode.REGV, Opcode.LOAD, Opcode.LOAD])
        if not any(command["opcode"] == Opcode.RANGE for command in self.commands[-12:]):
            self.add_range()
        if draw.random() < 0.05:  # Run whatever earlier programs have left.
            first, length = first // 2, draw.randint(1, STEPS - first // 2)
        body = draw.randrange(first, first + length)
        bounds = first, body, draw.randint(body + 1, first + length), first + length
        trips = tuple(draw.choice([1, 1, 2, 3, 5] if length < 10 else [1, 2]) for _ in range(3))
        bank, units = draw.randrange(2), self.config.units
        for _ in range(draw.choice([1, 1, 1, 2])):
            self.execute(
                bounds, trips, bank=bank, units=draw.choice([units, draw.randint(1, units)])
            )
        if draw.random() < 0.3:
            self.add_range()
        self._add_transfers([Opcode.LOAD, Opcode.DRAIN, Opcode.DRAIN, Opcode.REGV])
        return bank

    def add_range(self) -> None:
        pointers = [
            {"base": base, "increments": [self._wrapped(self._stride()) for _ in range(_isa.LOOPS)]}
            for base in self.bases
        ]
        self.append({"opcode": Opcode.RANGE, "pointers": pointers})

    def add_transfer(self, opcode: Opcode, within: range | None = None) -> None:
        """Any chunk `within` those words, to any units. The last chunk may be cut short."""
        draw, units = self.draw, self.config.units
        grain = self._beat if opcode in (Opcode.LOAD, Opcode.DRAIN) else 1
        within = within or self._extent(opcode)
        span = 1 if opcode == Opcode.DRAIN else draw.choice([1, 1, 2, draw.randint(1, units)])
        first_unit = draw.choice([0, draw.randint(0, units - span)])
        chunks = draw.randint(1, min((units - first_unit) // span, 8))
        chunk = draw.randrange(grain, len(within) + 1, grain)
        chunk = max(draw.choice([chunk, min(chunk, 3 * grain)]), -(-self._beat // chunks))
        chunk += -chunk % grain
        offset = draw.randrange(within.start, within.stop - chunk + 1, grain)
        beats = chunks * chunk // self._beat
        count = self._beat * draw.choice([beats, draw.randint(1, beats)])
        if opcode == Opcode.CONF:
            odd, steps = offset % STEP_WORDS, chunk // (COLUMNS * STEP_WORDS) + 1
            programs = [encode_steps(self.steps(steps))[odd : odd + chunk] for _ in range(chunks)]
            words = np.concatenate(programs)[:count]
        else:
            words = self.words(count)
        fields = {"first_unit": first_unit, "span": span, "offset": offset, "chunk": chunk}
        self.transfer(opcode, words, bank=draw.randrange(2), **fields)

    def _add_transfers(self, opcodes: Sequence[Opcode]) -> None:
        for opcode in self.draw.sample(opcodes, self.draw.randint(0, 2)):
            self.add_transfer(opcode)

    def _extent(self, opcode: Opcode) -> range:
        if opcode == Opcode.CONF:
            return range(_isa.PROGRAM_WORDS)
        if opcode == Opcode.REGV:
            return range(_isa.REGISTER_WORDS)
        if self.draw.random() < 0.1:
            return range(self._bank)
        return range(self._window, self._window + _WINDOW)

    def _store_registers(self, bank: int) -> None:
        store = {"access": Access.STORE}
        sources = [s for s in (Source.PORT_B, Source.LINE, *_REGISTERS) for _ in range(COLUMNS)]
        steps = [
            {"op": Op.ADD, "c": s, "port_b": store | {"offset": n}} for n, s in enumerate(sources)
        ]
        self.configure(steps)
        self.append({"opcode": Opcode.RANGE, "pointers": [{"base": self._window}]})
        self.execute((0, 0, 1, len(steps) // COLUMNS), (1, 1, 1), bank=bank)

    def _step(self) -> Fields:
        draw = self.draw
        return {
            "op": draw.choice(_OPS),
            "a": self._operand(),
            "b": self._operand(),
            "c": draw.choice(_SOURCES),
            "clear": draw.random() < 0.2,
            "write": draw.random() < 0.7,
            "target": draw.randrange(_isa.REGISTERS),
            "send": draw.random() < 0.5,
            "index": draw.randrange(_isa.REGISTERS),
            "port_a": self._port(_A_ACCESSES),
            "port_b": self._port(_B_ACCESSES),
            "immediate": draw.choice(self._immediates),
        }

    def _operand(self) -> Fields:
        choices = {"source": _SOURCES, "swizzle": tuple(Swizzle), "conversion": _FORMATS}
        return {name: self.draw.choice(values) for name, values in choices.items()}

    def _port(self, accesses: Sequence[Access]) -> Fields:
        pointer = self.draw.randrange(_isa.POINTERS)
        address = self._window + _WINDOW // 3 + self.draw.randrange(_WINDOW // 4)
        offset = self._wrapped(address - self.bases[pointer])
        return {"access": self.draw.choice(accesses), "pointer": pointer, "offset": offset}

    def _stride(self) -> int:
        return (
            self.draw.randrange(_ADDRESSES)
            if self.draw.random() < 0.02
            else self.draw.randint(-2, 2)
        )

    def _wrapped(self, words: int) -> int:
        """Any of the addresses that mean `words` in a bank."""
        return (words + self.draw.randrange(0, _ADDRESSES, self._bank)) % _ADDRESSES
