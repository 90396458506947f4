"""Programs that break one rule of the ISA, each with the fault and the index it must give."""

import dataclasses
from collections.abc import Callable

from ...rtl import _isa
from ...rtl._isa import BASES, STEPS, Basing, Element, Fault, Opcode
from ._program import EXEC_PARTS, MEMORY_BYTES, Program, dimension
from ._random_programs import RandomProgram
from ._random_transfers import BASE_GROUP
from ._runs import Fields

Flaws = dict[str, tuple[Fields, Fault]]  # By name: the fields to change, and their fault.

_ONCE = dimension(1)


def bad_programs(new: Callable[[], RandomProgram]) -> list[Program]:
    """One for each rule of each command, between valid commands."""
    programs = []
    for opcode in (Opcode.CONF, Opcode.RANGE, Opcode.LOAD, Opcode.DRAIN, Opcode.EXEC):
        programs += [_flawed(new(), opcode, name) for name in _flaws(new(), opcode)]
    for fault, move in ((Fault.BAD_FIELD, _misaligned), (Fault.READ_DECERR, _outside)):
        builder = new()
        builder.set_bases(range(BASE_GROUP))
        program = builder.build(fault, index=0)
        listing = program.lists[builder.lane]
        moved = listing._replace(address=move(builder, listing.address))
        programs.append(dataclasses.replace(program, lists={builder.lane: moved}))
    return programs


def _misaligned(builder: RandomProgram, address: int) -> int:
    return address + 2 ** builder.draw.randrange(5)


def _outside(builder: RandomProgram, address: int) -> int:
    return MEMORY_BYTES + _isa.COMMAND_BYTES * builder.draw.randrange(100)


def _flawed(builder: RandomProgram, opcode: Opcode, name: str) -> Program:
    if builder.draw.random() < 0.25:
        builder.add_pass()
    for _ in range(builder.draw.randrange(3)):
        builder.add_transfer(builder.draw.choice([Opcode.LOAD, Opcode.DRAIN]))
    change, fault = _flaws(builder, opcode)[name]
    index = len(builder.commands) - 1
    valid = builder.commands[index]
    builder.commands[index] = valid._replace(fields=valid.fields | change)
    builder.drain_cells(2)  # It must not run, unless after a bus error.
    return builder.build(fault, index)


def _flaws(builder: RandomProgram, opcode: Opcode) -> Flaws:
    """Appends a valid command, and returns the ways to spoil it."""
    draw = builder.draw
    if opcode == Opcode.EXEC:
        builder.execute(sorted(draw.sample(range(STEPS), len(EXEC_PARTS))))
        return _bad_fields(_exec_changes(builder, builder.commands[-1].fields))
    if opcode == Opcode.CONF:
        builder.configure(builder.steps(draw.randint(2, 4)), draw.randrange(STEPS - 4))
    elif opcode == Opcode.RANGE:
        builder.set_bases(range(2 * BASE_GROUP), draw.randrange(0, BASES - BASE_GROUP, BASE_GROUP))
    else:
        size = 2 * draw.randint(20, 40)
        builder.transfer(opcode, builder.stale(size, 1), size, bank=draw.randrange(2))
    valid = builder.commands[-1].fields
    changes = _run_changes if opcode in (Opcode.LOAD, Opcode.DRAIN) else _table_changes
    decode_error = Fault.WRITE_DECERR if opcode == Opcode.DRAIN else Fault.READ_DECERR
    return _bad_fields({"no size": {"size": 0}} | changes(builder, valid)) | {
        "opcode 0": ({"opcode": 0}, Fault.BAD_OPCODE),
        "opcode 7": ({"opcode": 7}, Fault.BAD_OPCODE),
        "past memory": ({"address": MEMORY_BYTES - 32}, decode_error),
    }


def _bad_fields(changes: dict[str, Fields]) -> Flaws:
    return {name: (change, Fault.BAD_FIELD) for name, change in changes.items()}


def _beyond(builder: RandomProgram, valid: Fields, name: str, most: int, grain: int = 1) -> Fields:
    """Just over `most`, or the valid value with a high bit that a narrow comparison would miss."""
    layout = _isa.Exec if valid["opcode"] == Opcode.EXEC else _isa.Transfer
    bits = (1 << bit for bit in range(layout.as_shape()[name].width) if 1 << bit >= grain)
    values = [valid[name] | bit for bit in bits if valid[name] | bit > most] or [most + grain]
    return {name: builder.draw.choice([most + grain, values[-1], builder.draw.choice(values)])}


def _exec_changes(builder: RandomProgram, valid: Fields) -> dict[str, Fields]:
    loops = range(_isa.LOOPS)
    return {
        "no units": {"units": 0},
        "too many units": _beyond(builder, valid, "units", builder.config.units),
        "late setup": _beyond(builder, valid, "setup", valid["prologue"]),
        "late prologue": _beyond(builder, valid, "prologue", valid["body"]),
        "no body": _beyond(builder, valid, "body", valid["epilogue"] - 1),
        "late epilogue": _beyond(builder, valid, "epilogue", valid["end"]),
        "late end": _beyond(builder, valid, "end", STEPS),
        **{f"no trips {n}": {"trips": [int(n != m) for m in loops]} for n in loops},
    }


def _table_changes(builder: RandomProgram, valid: Fields) -> dict[str, Fields]:
    """For CONF and RANGE."""
    is_conf, draw = valid["opcode"] == Opcode.CONF, builder.draw
    entries, entry_bytes = (STEPS, _isa.STEP_BYTES) if is_conf else (BASES, 4)
    last_offset, grain = entries - valid["size"] // entry_bytes, 32 // entry_bytes
    changes = {
        "odd address": {"address": valid["address"] + 2 ** draw.randrange(5)},
        "odd size": {"size": valid["size"] - 32 + 2 ** draw.randrange(5)},
        "long size": _beyond(builder, valid, "size", (entries - valid["offset"]) * entry_bytes, 32),
        "late offset": _beyond(builder, valid, "offset", last_offset, grain),
    }
    return changes if is_conf else changes | {"odd offset": {"offset": 2 ** draw.randrange(3)}}


def _run_changes(builder: RandomProgram, valid: Fields) -> dict[str, Fields]:
    """For LOAD and DRAIN."""
    draw, units, loads = builder.draw, builder.config.units, valid["opcode"] == Opcode.LOAD

    def only(position: int, fields: Fields) -> Fields:
        return {"dimensions": [fields if n == position else _ONCE for n in range(_isa.DIMENSIONS)]}

    changes = {
        "unknown element": {"element": draw.randint(max(Element) + 1, 7)},
        "part of a half": {"element": Element.HALF, "size": valid["size"] - 1},
        "unknown basing": {"basing": max(Basing) + 1},
        "no span": {"span": 0, "shared": draw.randrange(2)},
        "span of own": {"span": draw.choice([2, 3, 65])},
    }
    for n in range(_isa.DIMENSIONS):
        changes[f"no count {n}"] = only(n, dimension(0))
        changes[f"walks off {n}"] = only(n, dimension(2 * units + 1, 0, 1, across=True))
        # A cell number that wrapped would be back in the lane.
        changes[f"leaps off {n}"] = only(n, dimension(2, 0, 2 ** draw.randint(7, 13), across=True))
    if units < 64:
        changes["late cell"] = _beyond(builder, valid, "cell", 2 * units - 1)
    if loads:
        changes["wide span"] = {"shared": 1} | _beyond(builder, valid, "span", units)
        changes["late span"] = {"shared": 1, "span": 2, "cell": 2 * units - draw.randint(1, 2)}
    else:
        changes["zeros"] = {"element": Element.ZERO}
        changes["span of shared"] = {"shared": 1, "span": 2}
    return changes
