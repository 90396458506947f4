"""Maps a kernel: lowers it, and finds each pass's shortest schedule that fits the registers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

from ...rtl import _isa
from ._allocation import Holder, allocate
from ._graph import Array, Graph, MappingError
from ._instructions import Instruction, Part
from ._lowering import lower
from ._schedule import Schedule

_WINDOWS = (24, 8, 4, 2, 1)
_RESERVATIONS = ((), (1,), (0, 1))  # A pass's last stores take port B from its first steps.


@dataclass(frozen=True, eq=False)
class Pass:
    schedule: Schedule
    registers: dict[Holder, int]


@dataclass(frozen=True, eq=False)
class Mapping:
    """What one column does. Every column of every unit repeats it, each on two rows."""

    passes: list[Pass]
    outputs: list[Array]
    temporaries: list[Array]
    pinned: dict[int, int]


def map_kernels(
    kernels: Sequence[Graph], *, features: tuple[str, ...], shared: Collection[str]
) -> Mapping:
    """One program for all of `kernels`, with their passes in order."""
    pinned: dict[int, int] = {}
    lowered = [lower(kernel, shared, pinned) for kernel in kernels]
    passes = [instructions for each in lowered for instructions in each.passes]
    for instructions in passes:
        _check_features(instructions, features)
    return Mapping(
        [_best(instructions, _isa.REGISTERS - len(pinned)) for instructions in passes],
        [array for each in lowered for array in each.outputs],
        [array for each in lowered for array in each.temporaries],
        pinned,
    )


def _check_features(instructions: Sequence[Instruction], features: tuple[str, ...]) -> None:
    for feature, ops in _isa.FEATURE_OPS.items():
        for each in instructions:
            if each.op in ops and feature not in features:
                raise MappingError(
                    f"{each.op.name} at {each.origin} needs a lane with the feature {feature!r}"
                )


def _best(instructions: Sequence[Instruction], available: int) -> Pass:
    perfect = sum(each.part == Part.BODY for each in instructions), len(instructions)
    best, errors = None, []
    for order, window, reserved in product(_orders(instructions), _WINDOWS, _RESERVATIONS):
        schedule = Schedule(order, window=window, reserved=reserved)
        try:
            if best is None or schedule.cost < best.schedule.cost:
                best = Pass(schedule, allocate(schedule, available))
        except MappingError as error:
            errors.append(error)
        if best and best.schedule.cost == perfect:
            break
    if best is None:
        raise errors[-1]
    return best


def _orders(instructions: Sequence[Instruction]) -> list[list[Instruction]]:
    """The critical path first; and the formula's order. Both keep each after those it needs."""
    needs = {
        each: [need for need, _ in each.needs if need.part == each.part] for each in instructions
    }
    formula: dict[Instruction, None] = {}

    def visit(instruction: Instruction) -> None:
        for need in needs[instruction]:
            if need not in formula:
                visit(need)
        formula[instruction] = None

    for each in instructions:
        visit(each)
    depths = dict.fromkeys(instructions, 0)
    for each in reversed(formula):
        for need, age in each.needs:
            depths[need] = min(depths[need], depths[each] - age)
    return [sorted(formula, key=depths.__getitem__), list(formula)]
