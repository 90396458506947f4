"""Maps a kernel: lowers it, and finds each pass's shortest schedule that fits the registers."""

import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ...rtl import _isa
from ._allocation import Holder, allocate
from ._graph import Array, Graph, MappingError
from ._instructions import Instruction
from ._lowering import lower
from ._schedule import Priority, Schedule

_SHUFFLES = 12
_RESERVATIONS = ((), (1,), (0, 1))  # A pass's last stores take port B from its first steps.


@dataclass(frozen=True, eq=False)
class Pass:
    schedule: Schedule
    registers: dict[Holder, int]


@dataclass(frozen=True, eq=False)
class Mapping:
    """What one column does. Every column of every unit repeats it, each on two rows."""

    name: str
    passes: list[Pass]
    outputs: list[Array]
    temporaries: list[Array]
    pinned: dict[int, int]


def map_kernel(kernel: Graph, *, features: tuple[str, ...], shared: Collection[str]) -> Mapping:
    lowered = lower(kernel, shared)
    for instructions in lowered.passes:
        _check_features(instructions, features)
    available = _isa.REGISTERS - len(lowered.pinned)
    passes = [_best(instructions, available) for instructions in lowered.passes]
    return Mapping(kernel.name, passes, lowered.outputs, lowered.temporaries, lowered.pinned)


def _check_features(instructions: Sequence[Instruction], features: tuple[str, ...]) -> None:
    for feature, ops in _isa.FEATURE_OPS.items():
        for each in instructions:
            if each.op in ops and feature not in features:
                raise MappingError(
                    f"{each.op.name} at {each.origin} needs a lane with the feature {feature!r}"
                )


def _best(instructions: Sequence[Instruction], available: int) -> Pass:
    schedules = [
        Schedule(instructions, priority, reserved)
        for priority in _priorities(instructions)
        for reserved in _RESERVATIONS
    ]
    errors = []
    for schedule in sorted(schedules, key=lambda each: each.cost):
        try:
            return Pass(schedule, allocate(schedule, available))
        except MappingError as error:
            errors.append(error)
    raise errors[0]


def _priorities(instructions: Sequence[Instruction]) -> Iterator[Priority]:
    """The formula's order, which needs few registers; then the critical path, with some noise."""
    yield {each: position for position, each in enumerate(instructions)}.__getitem__
    depths = dict.fromkeys(instructions, 0)
    for each in reversed(instructions):
        for need, age in each.needs:
            depths[need] = min(depths[need], depths[each] - age)
    yield depths.__getitem__
    noise = random.Random(0)
    for _ in range(_SHUFFLES):
        yield {each: depth + 3 * noise.random() for each, depth in depths.items()}.__getitem__
