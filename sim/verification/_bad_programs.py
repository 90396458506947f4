"""Programs that break one rule of the ISA, each with the fault and the index it must give."""

import dataclasses
from collections.abc import Callable

from ...rtl import _isa
from ...rtl._config import bank_words, beat_words
from ...rtl._isa import Fault, Opcode
from ._program import MEMORY_BYTES, Fields, Program
from ._random_programs import RandomProgram

_TRANSFERS = (Opcode.CONF, Opcode.REGV, Opcode.LOAD, Opcode.DRAIN)
_MOST_WORDS = 2**24 - 1

Flaws = dict[str, tuple[Fields, Fault]]  # By name: the fields to change, and their fault.


def bad_programs(new: Callable[[], RandomProgram]) -> list[Program]:
    """One for each rule of each command, between valid commands."""
    programs = []
    for opcode in (*_TRANSFERS, Opcode.EXEC):
        names = list(_flaws(new(), opcode))
        programs += [_flawed(new(), opcode, name) for name in names]
    for fault, move in ((Fault.BAD_FIELD, _misaligned), (Fault.READ_DECERR, _outside)):
        builder = new()
        builder.add_range()
        program = builder.build(fault, index=0)
        programs.append(dataclasses.replace(program, list_address=move(builder, program)))
    return programs


def _misaligned(builder: RandomProgram, program: Program) -> int:
    return program.list_address + 2 ** builder.draw.randrange(5)


def _outside(builder: RandomProgram, program: Program) -> int:
    return MEMORY_BYTES + _isa.COMMAND_BYTES * builder.draw.randrange(100)


def _flawed(builder: RandomProgram, opcode: Opcode, name: str) -> Program:
    if builder.draw.random() < 0.25:
        builder.add_pass()
    for _ in range(builder.draw.randrange(4)):
        builder.add_range()
    fields, fault = _flaws(builder, opcode)[name]
    index = len(builder.commands) - 1
    builder.commands[index] |= fields
    builder.drain(beat_words(builder.config))  # It must not run.
    return builder.build(fault, index)


def _flaws(builder: RandomProgram, opcode: Opcode) -> Flaws:
    """Appends a valid command, and returns the ways to spoil it."""
    if opcode == Opcode.EXEC:
        builder.execute(tuple(sorted(builder.draw.sample(range(_isa.STEPS), 4))), (1, 1, 1))
        return _exec_flaws(builder, builder.commands[-1])
    builder.add_transfer(opcode, range(_isa.REGISTER_WORDS))
    return _transfer_flaws(builder, builder.commands[-1])


def _beyond(builder: RandomProgram, valid: int, most: int, bits: int, grain: int = 1) -> int:
    """Just over `most`, or `valid` with a high bit that a narrow comparison would miss."""
    values = [
        valid | 1 << bit for bit in range(bits) if valid | 1 << bit > most and 1 << bit >= grain
    ]
    return builder.draw.choice(
        [most + grain, *values[-1:], builder.draw.choice(values or [most + grain])]
    )


def _exec_flaws(builder: RandomProgram, valid: Fields) -> Flaws:
    fields = {
        "no units": {"units": 0},
        "too many units": {"units": _beyond(builder, 1, builder.config.units, 16)},
        "late prologue": {"prologue": _beyond(builder, valid["prologue"], valid["body"], 8)},
        "no body": {"body": _beyond(builder, valid["body"], valid["epilogue"] - 1, 8)},
        "late epilogue": {"epilogue": _beyond(builder, valid["epilogue"], valid["end"], 8)},
        "late end": {"end": _beyond(builder, valid["end"], _isa.STEPS, 8)},
        **{f"no trips {n}": {"trips": [int(n != m) for m in range(3)]} for n in range(3)},
    }
    flaws: Flaws = {name: (change, Fault.BAD_FIELD) for name, change in fields.items()}
    return flaws


def _transfer_flaws(builder: RandomProgram, valid: Fields) -> Flaws:
    config, draw, opcode = builder.config, builder.draw, valid["opcode"]
    beat, units = beat_words(config), config.units
    capacities = {Opcode.CONF: _isa.PROGRAM_WORDS, Opcode.REGV: _isa.REGISTER_WORDS}
    capacity, grain = (
        capacities.get(opcode, bank_words(config)),
        1 if opcode in capacities else beat,
    )

    def beyond(name: str, most: int, bits: int, grain: int = 1) -> Fields:
        return {name: _beyond(builder, valid[name], most, bits, grain)}

    fields = {
        "no words": {"words": 0},
        "too many words": beyond("words", _MOST_WORDS + 1 - beat, 32, beat),
        "odd address": {"address": valid["address"] + 2 ** draw.randrange(beat.bit_length() + 2)},
        "no chunk": {"chunk": 0},
        "long chunk": beyond("chunk", capacity - valid["offset"], 16, grain),
        "late offset": beyond("offset", capacity - valid["chunk"], 16, grain),
        "no span": {"span": 0},
        "wide span": beyond(
            "span", 1 if opcode == Opcode.DRAIN else units - valid["first_unit"], 8
        ),
        "late unit": beyond("first_unit", units - valid["span"], 8),
        "past the tail": {"first_unit": units - valid["span"], "chunk": grain, "words": 2 * beat},
    }
    if beat > 1:
        fields["part of a beat"] = {"words": valid["words"] + draw.randrange(1, beat)}
    if grain > 1:
        fields["odd offset"] = {"offset": valid["offset"] + draw.randrange(1, beat)}
        fields["odd chunk"] = {"chunk": valid["chunk"] + draw.randrange(1, beat)}
    unknown = draw.choice([code for code in range(16) if code not in list(Opcode)])
    decode_error = Fault.WRITE_DECERR if opcode == Opcode.DRAIN else Fault.READ_DECERR
    return {name: (change, Fault.BAD_FIELD) for name, change in fields.items()} | {
        "unknown opcode": ({"opcode": unknown}, Fault.BAD_OPCODE),
        "past memory": ({"address": MEMORY_BYTES - 8 * (valid["words"] - beat)}, decode_error),
    }
