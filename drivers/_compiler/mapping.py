"""Maps a kernel to passes, cutting any that needs more steps or registers than a column has."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ...rtl import _isa
from . import nodes as graph
from .cutting import Pieces
from .fitting import Pass, best_fit, fits_easily
from .instructions import Instruction
from .lowering import MOST_PINNED, Lowered, lower
from .nodes import Array, Graph, MappingError, Node, in_order, phases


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
        lower(each, phases(in_order(each.outputs)), pinned, shared=shared) for each in kernels
    ]
    passes = [instructions for each in lowered for instructions in each.passes.values()]
    for instructions in passes:
        _check_features(instructions, features)
    outputs = [array for each in lowered for array in each.outputs]
    temporaries = [array for each in lowered for array in each.temporaries]
    return Mapping([best_fit(each, pinned) for each in passes], outputs, temporaries, pinned)


def map_in_passes(kernel: Graph, *, features: tuple[str, ...]) -> Mapping:
    """Resumable passes that each fit a column. Only a recurrence's own loop cannot be cut."""
    pieces = Pieces(kernel)
    if pinned := _constants_to_pin(pieces.phases):
        with suppress(MappingError):
            return _Cutter(pieces, pinned, features).mapping(kernel)
    return _Cutter(pieces, {}, features).mapping(kernel)  # Slower, but it has every register.


class _Cutter:
    """Fills each pass in turn. A trial lowers only its own pieces, so the time is linear."""

    def __init__(self, pieces: Pieces, pinned: dict[int, int], features: tuple[str, ...]) -> None:
        self._pieces = pieces
        self._pinned = pinned
        self._features = features

    def mapping(self, kernel: Graph) -> Mapping:
        passes, stored, start = [], {}, 0
        while start < len(self._pieces.line):
            end, fitted = self._longest_pass(start)
            passes.append(fitted)
            stored |= {array.name: array for array in self._lower(start, end).outputs}
            start = end
        outputs = [stored.pop(name) for name in kernel.output_names]
        return Mapping(passes, outputs, list(stored.values()), self._pinned)

    def _longest_pass(self, start: int) -> tuple[int, Pass]:
        end, is_whole = self._pieces.farthest_end(start, _isa.STEPS)
        if is_whole:
            with suppress(MappingError):
                return end, best_fit(self._instructions(start, end), self._pinned)

        def overflows(end: int) -> bool:
            return not fits_easily(self._instructions(start, end), self._pinned)

        end = start + 1 + bisect_left(range(start + 2, end + 1), True, key=overflows)
        return end, best_fit(self._instructions(start, end), self._pinned)

    def _instructions(self, start: int, end: int) -> list[Instruction]:
        (instructions,) = self._lower(start, end).passes.values()
        _check_features(instructions, self._features)
        return instructions

    def _lower(self, start: int, end: int) -> Lowered:
        part, found = self._pieces.run(start, end)
        return lower(part, found, self._pinned, resumable=True, most_pinned=len(self._pinned))


def _constants_to_pin(found: dict[Node, int]) -> dict[int, int]:
    """The registers of the constants that most often find a step's one immediate taken."""
    in_loops, elsewhere = Counter[int](), Counter[int]()
    for node, phase in found.items():
        if isinstance(node, graph.Compute):
            constants = (x.bits for x in (node.a, node.b, node.c) if isinstance(x, graph.Constant))
            distinct = list(dict.fromkeys(filter(None, constants)))
            (in_loops if phase % 2 else elsewhere).update(distinct[1:])
    ranked = dict.fromkeys(bits for bits, _ in in_loops.most_common() + elsewhere.most_common())
    return {bits: _isa.REGISTERS - 1 - n for n, bits in enumerate(list(ranked)[:MOST_PINNED])}


def _check_features(instructions: Sequence[Instruction], features: tuple[str, ...]) -> None:
    for feature, ops in _isa.FEATURE_OPS.items():
        for each in instructions:
            if each.op in ops and feature not in features:
                raise MappingError(
                    f"{each.op.name} at {each.origin} needs a lane with the feature {feature!r}"
                )
