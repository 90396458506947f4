"""Maps a kernel: lowers it, and finds each pass's shortest schedule that fits the registers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product

from ...rtl import _isa
from ._allocation import Holder, allocate
from ._graph import Array, Compute, Graph, MappingError, Node, in_order, pass_of, phases
from ._instructions import Instruction, Part
from ._lowering import Lowered, lower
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
    lowered = [
        lower(each, phases(in_order(each.outputs), {}), pinned, shared=shared) for each in kernels
    ]
    passes = [instructions for each in lowered for instructions in each.passes.values()]
    return _mapping(lowered, [_best(each, pinned, features) for each in passes], pinned)


def map_in_passes(kernel: Graph, *, features: tuple[str, ...]) -> Mapping:
    """Resumable passes that each fit a column's steps, cutting any that would not."""
    nodes, floors = in_order(kernel.outputs), {}
    while True:
        pinned: dict[int, int] = {}
        found = phases(nodes, floors)
        lowered = lower(kernel, found, pinned, resumable=True)
        passes = []
        for index, instructions in lowered.passes.items():
            mapped = len(instructions) <= _isa.STEPS and _best(instructions, pinned, features)
            if not mapped or len(mapped.schedule.steps) > _isa.STEPS:
                floors |= _cut(nodes, floors, index, instructions[len(instructions) // 2].origin)
                break
            passes.append(mapped)
        else:
            return _mapping([lowered], passes, pinned)


def _mapping(lowered: Sequence[Lowered], passes: list[Pass], pinned: dict[int, int]) -> Mapping:
    outputs = [array for each in lowered for array in each.outputs]
    temporaries = [array for each in lowered for array in each.temporaries]
    return Mapping(passes, outputs, temporaries, pinned)


def _cut(nodes: list[Node], floors: dict[Node, int], index: int, origin: str) -> dict[Node, int]:
    """Floors that put some of pass `index`'s ops, but not all, off until a later one."""
    found = phases(nodes, floors)
    ops = [node for node in nodes if isinstance(node, Compute) and pass_of(found[node]) == index]
    for first in range(min(len(ops) // 2, _isa.STEPS // 2), len(ops)):
        later: dict[Node, int] = {node: 2 * index + 4 - found[node] % 2 for node in ops[first:]}
        moved = phases(nodes, floors | later)
        if any(pass_of(moved[node]) == index for node in ops):
            return later
    raise MappingError(f"out of steps at {origin}: a recurrence must fit a column's {_isa.STEPS}")


def _check_features(instructions: Sequence[Instruction], features: tuple[str, ...]) -> None:
    for feature, ops in _isa.FEATURE_OPS.items():
        for each in instructions:
            if each.op in ops and feature not in features:
                raise MappingError(
                    f"{each.op.name} at {each.origin} needs a lane with the feature {feature!r}"
                )


def _best(
    instructions: Sequence[Instruction], pinned: dict[int, int], features: tuple[str, ...]
) -> Pass:
    _check_features(instructions, features)
    available = _isa.REGISTERS - len(pinned)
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
