"""The PE against the ISA, on random steps. The bench plays its LMM and the unit before it."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from ...drivers._runtime import pack, unpack
from ...rtl import _isa
from ...rtl._isa import COLUMNS, Access, Op, ops_with
from ...rtl._line import Pointers, Sent, Slot
from ...rtl._pe import LATENCY
from ..verification._operands import real_halves
from ..verification._pe_reference import Effects, PeReference
from ..verification._program import Fields, encode_steps
from ..verification._random_programs import RandomProgram
from ._bench import Bench, bench_test

_ADDRESSES = 2**_isa.ADDRESS_BITS
_SLOT_FIELDS = ("valid", "column", "step", "first", "last")


class _Turn(NamedTuple):
    slot: Fields
    step: Fields | None
    received: int | None
    effects: Effects


@bench_test
async def random_steps(bench: Bench) -> None:
    source = RandomProgram(bench.config, bench.rng, real_halves(bench.trace))
    program, registers = source.steps(_isa.STEPS), source.words(_isa.REGISTER_WORDS).tolist()
    # Step 0 runs first, to give port B and the line a known word.
    program[:COLUMNS] = [step | {"op": Op.NOP} for step in program[:COLUMNS]]
    for step in program[:COLUMNS]:
        step["port_b"]["access"] = Access.READ
    memory = source.words(_ADDRESSES).tolist()
    reference = PeReference(ops_with(bench.config.features), registers, memory.copy())
    await _set_up(bench, encode_steps(program).tolist(), registers)

    in_flight: deque[_Turn] = deque(maxlen=LATENCY)
    replies: dict[str, int] = {}
    for slot, received in _slots(source, bench.scaled(1500)):
        if len(in_flight) == LATENCY:
            _check(bench, in_flight[0])
        bench.drive(**replies)
        replies = _access_lmm(bench, memory)
        step = program[slot["step"] * COLUMNS + slot["column"]] if slot["valid"] else None
        in_flight.append(_Turn(slot, step, received, reference.run(step, slot, received)))
        bench.drive(
            slot=pack(Slot, {name: slot[name] for name in _SLOT_FIELDS}),
            pointers=pack(Pointers, slot["pointers"]),
        )
        if len(in_flight) == LATENCY:  # The unit before this one is a clock ahead.
            turn = in_flight[0]
            sent = {"valid": turn.received is not None, "column": turn.slot["column"]}
            bench.drive(received=pack(Sent, sent), received_word=turn.received or 0)
        await bench.tick()


async def _set_up(bench: Bench, program: list[int], registers: list[int]) -> None:
    inputs = ("slot", "pointers", "received", "received_word", "lmm_a_word", "lmm_b_word")
    bench.drive(**dict.fromkeys((*inputs, "write_program", "write_register"), 0))
    await bench.reset()
    for enable, words in (("write_program", program), ("write_register", registers)):
        for address, word in enumerate(words):
            bench.drive(**{enable: 1}, setup_address=address, setup_word=word)
            await bench.tick()
        bench.drive(**{enable: 0})


def _slots(source: RandomProgram, steps: int) -> Iterator[tuple[Fields, int | None]]:
    """Each slot, and what the previous unit sends in it. Steps come in any order."""
    draw, words = source.draw, source.words(256).tolist()
    for number in range(steps + LATENCY):
        is_opening = number < _isa.OPERAND_LATENCY
        slot = {
            "valid": is_opening or (number < steps and draw.random() < 0.95),
            "step": 0 if is_opening else draw.randrange(_isa.STEPS),
            "first": draw.random() < 0.5,
            "last": draw.random() < 0.5,
            "pointers": [(base + draw.randrange(4)) % _ADDRESSES for base in source.bases],
        }
        for column in range(COLUMNS):
            sends = is_opening or draw.random() < 0.5
            yield slot | {"column": column}, draw.choice(words) if sends else None


def _access_lmm(bench: Bench, memory: list[int]) -> dict[str, int]:
    """The words for the next clock. A port that does not read gets noise."""
    replies = {
        f"lmm_{port}_word": memory[bench.sample(f"lmm_{port}_address")]
        if bench.sample(f"lmm_{port}_read")
        else memory[bench.checks % _ADDRESSES]
        for port in "ab"
    }
    if bench.sample("lmm_b_write"):
        memory[bench.sample("lmm_b_address")] = bench.sample("lmm_b_result")
    return replies


def _check(bench: Bench, turn: _Turn) -> None:
    effects, actual, expected = turn.effects, {}, {}
    if (sent := unpack(Sent, bench.sample("sent")))["valid"]:
        actual |= {"column": sent["column"], "sent": bench.sample("sent_word")}
    if effects.sent:
        expected |= {"column": turn.slot["column"], "sent": effects.result}
    if bench.sample("lmm_b_write"):
        actual |= {"address": bench.sample("lmm_b_address"), "stored": bench.sample("lmm_b_result")}
    if effects.stored_at is not None:
        expected |= {"address": effects.stored_at, "stored": effects.result}
    operands = {"a": effects.a, "b": effects.b, "c": effects.c}
    bench.check("the PE's output", actual, expected, **operands, step=turn.step, slot=turn.slot)
