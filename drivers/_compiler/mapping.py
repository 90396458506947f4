"""Maps a kernel to passes, cutting any that needs more steps or registers than a column has."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...rtl import _isa
from . import nodes as graph
from .fitting import Pass, best_fit, fits_easily
from .instructions import Instruction
from .lowering import MOST_PINNED, Lowered, lower
from .nodes import Array, Graph, MappingError, Node, in_order, operands_first, pass_of, phases

_MOVABLE = (graph.Compute, graph.Lookup, graph.Upstream, graph.Carry)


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
    for instructions in passes:
        _check_features(instructions, features)
    return _mapping(lowered, [best_fit(each, pinned) for each in passes], pinned)


def map_in_passes(kernel: Graph, *, features: tuple[str, ...]) -> Mapping:
    """Resumable passes that each fit a column. Only a recurrence's own loop cannot be cut."""
    try:
        return _Cutter(kernel, MOST_PINNED).mapping(features)
    except MappingError:
        return _Cutter(kernel, 0).mapping(features)  # Slower, but it has every register.


class _Cutter:
    """Fills each pass in turn, and puts the ops that do not fit off until the next."""

    def __init__(self, kernel: Graph, most_pinned: int) -> None:
        self._kernel = kernel
        self._most_pinned = most_pinned
        self._nodes = in_order(kernel.outputs)
        self._phases = phases(self._nodes, {})
        self._pinned: dict[int, int] = {}

    def mapping(self, features: tuple[str, ...]) -> Mapping:
        lowered = self._lower(self._phases)
        for instructions in lowered.passes.values():
            _check_features(instructions, features)
        passes, index = [], -1
        while later := [each for each in lowered.passes if each > index]:
            index = later[0]
            try:
                passes.append(best_fit(lowered.passes[index], self._pinned))
            except MappingError:
                self._phases = self._cut(index)
                lowered = self._lower(self._phases)
                passes.append(best_fit(lowered.passes[index], self._pinned))
        return _mapping([lowered], passes, self._pinned)

    def _lower(self, found: dict[Node, int]) -> Lowered:
        return lower(
            self._kernel, found, self._pinned, resumable=True, most_pinned=self._most_pinned
        )

    def _cut(self, index: int) -> dict[Node, int]:
        """Phases that leave pass `index` as many ops as fit, or else the fewest that can stay."""
        now = self._phases
        ops = [node for node in operands_first(self._kernel.outputs) if isinstance(node, _MOVABLE)]
        ops = sorted((node for node in ops if pass_of(now[node]) == index), key=now.__getitem__)

        def keeping(count: int) -> dict[Node, int]:
            # What needs an op that moves follows it, so a recurrence's loop stays whole.
            later = {node: 2 * index + 4 - now[node] % 2 for node in ops[count:]}
            return phases(self._nodes, now | later)

        def keeps_some(count: int) -> bool:
            found = keeping(count)
            return any(pass_of(found[node]) == index for node in ops)

        def overflows(count: int) -> bool:
            return not fits_easily(self._lower(keeping(count)).passes[index], self._pinned)

        fewest = bisect_left(range(len(ops)), True, key=keeps_some)
        return keeping(fewest + bisect_left(range(fewest + 1, len(ops)), True, key=overflows))


def _mapping(lowered: Sequence[Lowered], passes: list[Pass], pinned: dict[int, int]) -> Mapping:
    outputs = [array for each in lowered for array in each.outputs]
    temporaries = [array for each in lowered for array in each.temporaries]
    return Mapping(passes, outputs, temporaries, pinned)


def _check_features(instructions: Sequence[Instruction], features: tuple[str, ...]) -> None:
    for feature, ops in _isa.FEATURE_OPS.items():
        for each in instructions:
            if each.op in ops and feature not in features:
                raise MappingError(
                    f"{each.op.name} at {each.origin} needs a lane with the feature {feature!r}"
                )
