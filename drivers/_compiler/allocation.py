"""Gives each value of a scheduled pass one of its column's registers."""

from .instructions import Accumulator, Instruction
from .nodes import MappingError
from .schedule import Schedule

Holder = Instruction | Accumulator


def holder(value: Holder) -> Holder:
    """What owns the register that `value` is in."""
    return value.accumulator or value if isinstance(value, Instruction) else value


def allocate(schedule: Schedule, available: int) -> dict[Holder, int]:
    """A linear scan. An op may write the register that it reads for the last time."""
    lives: dict[Holder, tuple[int, int]] = {}

    def include(value: Holder, step: int) -> None:
        first, last = lives.get(value, (step, step))
        lives[value] = min(first, step), max(last, step)

    for instruction, step in schedule.positions.items():
        if accumulator := instruction.accumulator:
            for moment in (step, schedule.body - 1, schedule.epilogue):
                include(accumulator, moment)
        for use, _ in instruction.uses:
            include(holder(use), step)
            if isinstance(use, Instruction):
                include(holder(use), schedule.positions[use])
                if schedule.positions[use] < schedule.body <= step < schedule.epilogue:
                    include(holder(use), schedule.epilogue)  # Every trip needs it.

    registers: dict[Holder, int] = {}
    free_from = [-1] * available
    for value, (first, last) in sorted(lives.items(), key=lambda item: item[1]):
        register = next((n for n, step in enumerate(free_from) if step <= first), None)
        if register is None:
            raise MappingError(
                f"out of registers at {value.origin}: more than {available} values are live at once"
            )
        registers[value], free_from[register] = register, last
    return registers
