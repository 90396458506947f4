"""The four ways to lay a matmul on the lane, and the program for each.

One operand is *spread*: each unit gets its own rows, two at a time, one for each half of the PE.
The other is *shared*: every unit gets the same rows. The four columns take four pairs of spread
rows, or four shared rows. The rows that one step of a PE covers are a *group*.
"""

import functools
from typing import NamedTuple

from ...rtl._isa import COLUMNS
from .assembler import Assembler
from .matmul_type import MatmulType
from .placement import Place, Program

SPREAD, SHARED, RESULT, EXPANDED = range(4)  # The pointers.
RESULT_WORDS = COLUMNS  # For each pair of a spread group and a shared group.


class Role(NamedTuple):
    """How one operand's rows form groups."""

    is_spread: bool
    columns: int
    width: int  # Elements of a row in one trip.

    @property
    def group_rows(self) -> int:
        return self.columns * (2 if self.is_spread else 1)

    @property
    def trip_words(self) -> int:
        return self.columns * (self.width if self.is_spread else -(-self.width // 2))


class Dataflow(NamedTuple):
    type: MatmulType
    spreads_weights: bool
    columns_spread: bool
    spread: Role
    shared: Role
    expanded: Role  # What the type's expansions make of the spread weights.


@functools.cache
def dataflows(type: MatmulType) -> list[Dataflow]:
    def dataflow(spreads_weights: bool, columns_spread: bool) -> Dataflow:
        columns = COLUMNS if columns_spread else 1
        spread = Role(True, columns, type.widths[not spreads_weights])
        shared = Role(False, COLUMNS // columns, type.widths[spreads_weights])
        expanded = Role(True, columns, sum(each.writes * each.repeats for each in type.expansions))
        return Dataflow(type, spreads_weights, columns_spread, spread, shared, expanded)

    sides = (True,) if type.expansions else (True, False)
    return [dataflow(side, columns_spread) for side in sides for columns_spread in (False, True)]


@functools.cache
def program(dataflow: Dataflow, features: tuple[str, ...], *, in_chunks: bool) -> Program:
    """Its passes: each expansion, one to clear the sums if K is `in_chunks`, and the products."""
    type, lane = dataflow.type, Assembler(dataflow.type.name)
    spread, expanded = (Place(p, by_column=dataflow.columns_spread) for p in (SPREAD, EXPANDED))
    for expansion in type.expansions:
        values = expansion.kernel(lane.stream(spread, expansion.reads))
        lane.add_pass((expanded.word(position), value) for position, value in enumerate(values))

    if type.expansions:
        own = lane.stream(expanded, dataflow.expanded.width)
    else:
        own = lane.stream(spread, dataflow.spread.width)
    shared_at = Place(SHARED, by_column=not dataflow.columns_spread)
    shared = lane.stream(shared_at, dataflow.shared.width, shared=True)
    product = type.kernel(own, shared) if dataflow.spreads_weights else type.kernel(shared, own)
    if in_chunks:
        lane.add_pass([(Place(RESULT), 0.0)])
        product += lane.scalar(Place(RESULT))
    lane.add_pass([(Place(RESULT), product)])
    return lane.program(features)
