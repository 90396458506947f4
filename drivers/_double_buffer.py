"""Orders a lane's work so that the DMA serves one bank while the PEs run on the other."""

from collections.abc import Iterator, Sequence

from ._commands import ListBuilder, Move, Stage

Task = Sequence[Stage]  # Each stage may use what the one before it left in the bank.


def overlap(builder: ListBuilder, tasks: Sequence[Task]) -> None:
    """Append `tasks`. A LOAD is left out if the last one to its offset was the same."""
    stages = list(_alternate(tasks))
    in_place: dict[tuple[int, int], Move] = {}

    def load(index: int) -> None:
        bank, stage = stages[index]
        for move in stage.loads:
            if in_place.get((bank, move.offset)) != move:
                in_place[bank, move.offset] = move
                builder.move(move, bank)

    def drain(index: int) -> None:
        bank, stage = stages[index]
        for move in stage.drains:
            builder.move(move, bank)

    for index, (bank, stage) in enumerate(stages):
        follows_other = index > 0 and stages[index - 1][0] != bank
        precedes_other = index + 1 < len(stages) and stages[index + 1][0] != bank
        if not follows_other:
            load(index)
        # The list waits at each EXEC for the one before it, so transfers hide behind just one.
        longest = max(range(len(stage.runs)), key=lambda n: stage.runs[n].slots)
        for position, run in enumerate(stage.runs):
            builder.run(run, bank)
            if position == longest and follows_other:
                drain(index - 1)
            if position == longest and precedes_other:
                load(index + 1)
        if not precedes_other:
            drain(index)


def share_out(tasks: Sequence[Task], lanes: int) -> list[Sequence[Task]]:
    """Consecutive tasks for each lane that gets any, with about equal slots."""
    slots = [sum(run.slots for stage in task for run in stage.runs) for task in tasks]
    total, done = sum(slots), 0
    shares: list[list[Task]] = [[] for _ in range(lanes)]
    for task, cost in zip(tasks, slots, strict=True):
        shares[(2 * done + cost) * lanes // (2 * total)].append(task)
        done += cost
    return [share for share in shares if share]


def _alternate(tasks: Sequence[Task]) -> Iterator[tuple[int, Stage]]:
    for first in range(0, len(tasks), 2):
        pair = tasks[first : first + 2]
        for position in range(max(map(len, pair))):
            for bank, task in enumerate(pair):
                if position < len(task):
                    yield bank, task[position]
