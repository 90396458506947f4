"""Runs of random programs, on a link and on `model` side by side."""

from collections.abc import Iterable, Iterator

import numpy as np

from ...drivers import DeviceError, Link
from ...rtl import Config, _isa
from ...rtl._config import bank_words, beat_words
from ...rtl._isa import Op, Opcode
from ...rtl._register_map import Counter
from ._program import Program, Result
from ._random_programs import RandomProgram
from ._softfloat import Bits

# The counters that do not depend on memory's timing.
_TIMELESS = (Counter.RANGE, Counter.EXEC, Counter.OPS, Counter.BYTES_IN, Counter.BYTES_OUT)
TIMED_COUNTERS = frozenset(counter.name for counter in Counter if counter not in _TIMELESS)


def session(
    config: Config, rng: np.random.Generator, count: int, real: Bits | None = None
) -> Iterator[Program]:
    """`count` programs, each of which starts from what the last has left."""
    yield RandomProgram(config, rng, real).fill()
    for _ in range(count):
        yield RandomProgram(config, rng, real).work()


def long_programs(config: Config, rng: np.random.Generator) -> Iterator[Program]:
    """For the high bits of counts: the longest transfers and loops, and a long list and none."""
    yield RandomProgram(config, rng).drain_all()
    for loop in range(_isa.LOOPS):
        builder = RandomProgram(config, rng)
        builder.configure([{"op": Op.ADD}] * _isa.COLUMNS)
        # The next loop out makes this one start again, from the sequencer's copy of its count.
        trips = tuple({loop: 2**16 - 1, loop + 1: 2}.get(n, 1) for n in range(_isa.LOOPS))
        builder.execute((0, 0, 1, 1), trips)
        yield builder.build()
    for length in (0, 2**13 + 1):
        builder = RandomProgram(config, rng)
        for _ in range(length):
            builder.append({"opcode": Opcode.RANGE})
        yield builder.build()


def endurance(config: Config, rng: np.random.Generator) -> Program:
    """For the high bits of counters: a million clocks each of LOAD and DRAIN, beside an EXEC."""
    builder, words = RandomProgram(config, rng), bank_words(config)
    builder.configure([{"op": Op.ADD}] * _isa.COLUMNS)
    builder.execute((0, 0, 1, 1), (2**10 + 1, 2**10, 1))
    for opcode in (Opcode.LOAD, Opcode.DRAIN):
        builder.transfer(opcode, builder.words(words), bank=1)
        builder.repeat(2**20 * beat_words(config) // words)
    return builder.build()


def compare(
    programs: Iterable[Program], link: Link, model: Link, *, lane: int = 0, timed: bool = True
) -> int:
    """Returns the number of programs. The first difference raises `DeviceError`."""
    number = 0
    for number, program in enumerate(programs, 1):
        try:
            actual, expected = program.run(link, lane), program.run(model, lane)
            if not program.fault:
                _compare_results(program, actual, expected, timed)
        except DeviceError as error:
            raise DeviceError(f"in program {number}, {error}") from error
    return number


def _compare_results(program: Program, actual: Result, expected: Result, timed: bool) -> None:
    ours, theirs = (result.memory.view(np.uint64) for result in (actual, expected))
    for word in np.flatnonzero(ours != theirs)[:1]:
        raise DeviceError(
            f"{program.origin(8 * int(word))} is 0x{ours[word]:016X}, and model's is"
            f" 0x{theirs[word]:016X}"
        )
    for name, value in expected.registers.items():
        if (timed or name not in TIMED_COUNTERS) and actual.registers[name] != value:
            raise DeviceError(f"{name} is {actual.registers[name]}, and model's is {value}")
