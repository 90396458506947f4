"""Orders a lane's work so that the DMA serves one bank while the PEs run on the other."""

from collections.abc import Iterable, Iterator, Sequence

from .commands import ListBuilder, Move, Run, Stage

Task = Sequence[Stage]  # Each stage may use what the one before it left in the bank.


def overlap(builder: ListBuilder, tasks: Sequence[Task], beat_words: int) -> None:
    """Append `tasks`, without the loads whose data are in place."""
    stages = list(_without_reloads(_alternate(tasks)))
    for index, (bank, stage) in enumerate(stages):
        before, after = (
            [other for other_bank, other in neighbour if other_bank != bank]
            for neighbour in (stages[max(index - 1, 0) : index], stages[index + 1 : index + 2])
        )
        for move in () if before else stage.loads:
            builder.move(move, bank)
        hidden = [move for other in before for move in other.drains]
        hidden += (move for other in after for move in other.loads)
        for run, moves in zip(stage.runs, _deal(hidden, stage.runs, beat_words), strict=True):
            builder.run(run, bank)
            for move in moves:
                builder.move(move, 1 - bank)
        for move in () if after else stage.drains:
            builder.move(move, bank)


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


def _without_reloads(stages: Iterable[tuple[int, Stage]]) -> Iterator[tuple[int, Stage]]:
    """A LOAD is in place if the bank's last one to that offset was the same."""
    in_place: dict[tuple[int, int], Move] = {}
    for bank, stage in stages:
        loads = [move for move in stage.loads if in_place.get((bank, move.offset)) != move]
        in_place |= {(bank, move.offset): move for move in loads}
        preparations = stage.preparations if loads and loads[0] is stage.loads[0] else ()
        yield bank, Stage(loads, (*preparations, *stage.runs), stage.drains)


def _deal(moves: list[Move], runs: Sequence[Run], beat_words: int) -> Iterator[list[Move]]:
    """The moves to follow each EXEC. The list waits at the next, so each hides only its own."""
    slots = [run.slots for run in runs]
    words = sum(move.words for move in moves)
    if words <= max(slots) * beat_words:
        yield from (moves if n == slots.index(max(slots)) else [] for n in range(len(runs)))
        return
    for own in slots[:-1]:
        hand, room = [], words * own // sum(slots)
        while moves and moves[0].chunk <= room:
            move, moves = moves[0], moves[1:]
            if move.words > room:
                move, rest = move.split(room // move.chunk)
                moves = [rest, *moves]
            hand.append(move)
            room -= move.words
        yield hand
    yield moves
