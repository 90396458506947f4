"""The four ways to lay a matmul on the lane, and the program for each.

One operand is *spread*: each unit gets its own rows, two at a time, one for each half of the PE.
The other is *shared*: every unit gets the same rows. The four columns take four pairs of spread
rows, or four shared rows. The rows that one step of a PE covers are a *group*.
"""

import functools
from typing import NamedTuple

from ...rtl._isa import COLUMNS
from ..kernels._matmul_types import MatmulType
from ..mapper._graph import Array, Graph
from ..mapper._language import node_of, read
from ..mapper._mapping import map_kernel
from ..mapper._placement import Place, Program, place

SPREAD, SHARED, RESULT = range(3)  # The pointers.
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

    @property
    def spread(self) -> Role:
        width = self.type.widths[not self.spreads_weights]
        return Role(True, COLUMNS if self.columns_spread else 1, width)

    @property
    def shared(self) -> Role:
        width = self.type.widths[self.spreads_weights]
        return Role(False, 1 if self.columns_spread else COLUMNS, width)


def dataflows(type: MatmulType) -> list[Dataflow]:
    return [Dataflow(type, w, columns) for w in (True, False) for columns in (False, True)]


@functools.cache
def program(dataflow: Dataflow, features: tuple[str, ...], *, continues: bool) -> Program:
    """A pass that starts each sum; and if K `continues`, one that adds to the stored sum."""
    spread, shared = (
        [read(Array(name, role.width), element, is_float=False) for element in range(role.width)]
        for name, role in (("spread", dataflow.spread), ("shared", dataflow.shared))
    )
    w, x = (spread, shared) if dataflow.spreads_weights else (shared, spread)
    results = [dataflow.type.kernel(w, x)]
    if continues:
        results.append(results[0] + read(Array("so far", 0), is_float=True))
    graphs = [Graph(dataflow.type.name, (node_of(result)[0],)) for result in results]
    places = {
        "spread": Place(SPREAD, by_column=dataflow.columns_spread),
        "shared": Place(SHARED, by_column=not dataflow.columns_spread),
        "so far": Place(RESULT),
        "result 0": Place(RESULT),
    }
    return place(
        [map_kernel(each, features=features, shared={"shared"}) for each in graphs], places
    )
