"""Runs of random programs, on a link and on `model` side by side."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...drivers import DeviceError, Link
from ...drivers._runtime import MemorySpeed
from ...rtl import Config, _isa
from ...rtl._config import bank_words, beat_words
from ...rtl._isa import BASES, Access, Basing, Element, Op, Opcode, Source
from ...rtl._register_map import Counter
from ._program import USUAL_SPEED, Program, dimension
from ._random_programs import RandomProgram
from ._reference import Reference
from ._softfloat import Bits

SPEEDS = (
    *[USUAL_SPEED] * 3,
    *(MemorySpeed(latency=latency) for latency in (4, 150)),
    *(MemorySpeed(24, 32), MemorySpeed(7.3, 61), MemorySpeed(2.5, 9)),
)
# The counters that do not depend on memory's timing.
_TIMELESS = (Counter.REGV, Counter.EXEC, Counter.OPS, Counter.BYTES_IN, Counter.BYTES_OUT)
TIMED_COUNTERS = frozenset(counter.name for counter in Counter if counter not in _TIMELESS)
COUNTERS = frozenset(counter.name for counter in Counter)


def session(
    config: Config,
    rng: np.random.Generator,
    count: int,
    real: Bits | None = None,
    speeds: Sequence[MemorySpeed] = (USUAL_SPEED,),
) -> Iterator[Program]:
    """One program that fills the lanes; then `count`, each starting from what the last has left."""
    yield RandomProgram(config, rng, real).fill()
    for _ in range(count):
        yield RandomProgram(config, rng, real).work(speeds[int(rng.integers(len(speeds)))])


def seeded_session(
    config: Config, seed: int, count: int, speeds: Sequence[MemorySpeed] = SPEEDS
) -> list[Program]:
    """A session that ends by draining every element."""
    rng = np.random.default_rng(seed)
    return [*session(config, rng, count, speeds=speeds), RandomProgram(config, rng).drain_all()]


def long_programs(config: Config, rng: np.random.Generator) -> Iterator[Program]:
    """For the high bits of counts: the longest transfers and loops, and a long list and none."""
    yield RandomProgram(config, rng).fill()
    yield _longest_transfers(RandomProgram(config, rng))
    for loop in range(_isa.LOOPS):
        builder = RandomProgram(config, rng)
        store = {"access": Access.STORE, "column_stride": 1, "strides": [4, 12, 20, 28]}
        count = {"op": Op.ADD, "a": {"source": Source.IMMEDIATE}, "c": Source.REGISTER}
        builder.configure([count | {"immediate": 1, "write": 1, "port_b": store}])
        # The next loop out makes this one start again, from the sequencer's copy of its count.
        most = 2**_isa.TRIP_BITS - 1
        builder.execute((0, 0, 0, 1, 1), [{loop: most, loop + 1: 2}.get(n, 1) for n in range(4)])
        yield builder.drain_all()
    for length in (0, 2**13 + 1):
        builder = RandomProgram(config, rng)
        for _ in range(length):
            builder.transfer(Opcode.LOAD, 0, 4, element=Element.ZERO)
        yield builder.build()


def _longest_transfers(builder: RandomProgram) -> Program:
    size, count = 2**17 - 1, 2**10 - 1
    for opcode in (Opcode.LOAD, Opcode.DRAIN):
        builder.transfer(opcode, builder.stale(size, 1), size, cell=1)
        for position in range(_isa.DIMENSIONS):
            dimensions = [dimension(1)] * _isa.DIMENSIONS
            dimensions[(position + 1) % _isa.DIMENSIONS] = dimension(2, 3 * count, 1, across=True)
            dimensions[position] = dimension(count, 3, 1)
            builder.transfer(opcode, builder.stale(6 * count, 1), 3, *dimensions, bank=1)
        # More runs than base registers.
        bases = dict(enumerate(builder.rng.permutation(BASES).tolist()))
        builder.set_bases(list(bases.values()))
        gather = {"basing": Basing.BY_RUN, "base": 200, "cell": 2}
        address = builder.stale(BASES + count + 1)
        builder.transfer(opcode, address, 2, dimension(count, 1, 1), bases=bases, **gather)
    return builder.drain_all()


def endurance(config: Config, rng: np.random.Generator) -> Program:
    """For the high bits of counters: a million clocks each of LOAD and DRAIN, beside an EXEC."""
    builder, size = RandomProgram(config, rng), min(8 * bank_words(config), 2**16)
    builder.configure([{"op": Op.ADD}])
    builder.execute((0, 0, 0, 1, 1), (2**10 + 1, 2**10))
    address = builder.stale(size)
    repeats = dimension(2**10 * 8 * beat_words(config) // size + 1), dimension(2**10 - 1)
    for opcode in (Opcode.LOAD, Opcode.DRAIN):
        builder.transfer(opcode, address, size, *repeats, bank=1, shared=1)
    return builder.build()


def compare(
    programs: Iterable[Program], link: Link, model: Link, *, ignored: frozenset[str] = frozenset()
) -> int:
    """Returns the number of programs. The first difference raises `DeviceError`."""
    number = 0
    for number, program in enumerate(programs, 1):
        try:
            compare_one(program, link, model, ignored)
        except DeviceError as error:
            raise DeviceError(f"in program {number}, {error}") from error
    return number


def compare_one(program: Program, link: Link, model: Link, ignored: frozenset[str]) -> None:
    """After a fault, only its code, its index and the guard bytes are specified."""
    actual, expected = program.run(link), program.run(model)
    if program.fault:
        return
    _compare_memory(program, actual.memory, expected.memory, "model's")
    differences = [
        f"lane {lane}'s {name} is {actual.registers[lane][name]}, and model's is {value}"
        for lane, registers in expected.registers.items()
        for name, value in registers.items()
        if name not in ignored and actual.registers[lane][name] != value
    ]
    if differences:
        raise DeviceError("; ".join(differences))


def compare_with_reference(programs: Iterable[Program], link: Link, config: Config) -> int:
    """As `compare`, with the ISA in Python. That knows the results and the ops, but no clocks."""
    number, reference = 0, Reference(config)
    for number, program in enumerate(programs, 1):
        try:
            actual, (memory, ops) = program.run(link), reference.run(program)
            _compare_memory(program, actual.memory, memory, "the reference's")
            if (counted := {n: each["OPS"] for n, each in actual.registers.items()}) != ops:
                raise DeviceError(f"the lanes' OPS are {counted}, and the reference's are {ops}")
        except DeviceError as error:
            raise DeviceError(f"in program {number}, {error}") from error
    return number


def _compare_memory(program: Program, actual: np.ndarray, expected: np.ndarray, whose: str) -> None:
    wrong = np.flatnonzero(actual != expected)
    for at in wrong[:1]:
        raise DeviceError(
            f"{program.origin(int(at))} is 0x{actual[at]:02X}, and {whose} is 0x{expected[at]:02X};"
            f" {wrong.size} bytes differ"
        )
