"""The four ways to lay a matmul on the lane, and the program for each.

One operand is *spread*: each unit gets its own rows, two at a time, one for each half of the PE.
The other is *shared*: every unit gets the same rows. The four columns take four pairs of spread
rows, or four shared rows. The rows that one step of a PE covers are a *group*.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from ...rtl._isa import COLUMNS
from ..kernels._matmul_type import MatmulType
from ..mapper._graph import Array, Graph
from ..mapper._language import Value, node_of, read
from ..mapper._mapping import map_kernels
from ..mapper._placement import Place, Program, place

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
    """Its passes: each expansion, one that clears the sums if K is `in_chunks`, and the products."""
    type, columns = dataflow.type, dataflow.spread.columns
    places = {
        "spread": Place(SPREAD, by_column=dataflow.columns_spread),
        "expanded": Place(EXPANDED, by_column=dataflow.columns_spread),
        "shared": Place(SHARED, by_column=not dataflow.columns_spread),
        "sum": Place(RESULT),
    }
    graphs = []

    def add(results: Iterable[Value | float], target: Place) -> None:
        nodes = tuple(node_of(result)[0] for result in results)
        graphs.append(graph := Graph(f"{type.name} pass {len(graphs)}", nodes))
        for position, name in enumerate(graph.output_names):
            places[name] = target._replace(offset=position * columns)

    for expansion in type.expansions:
        add(expansion.kernel(_trip("spread", expansion.reads)), places["expanded"])
    shared = _trip("shared", dataflow.shared.width)
    if type.expansions:
        product = type.kernel(_trip("expanded", dataflow.expanded.width), shared)
    elif dataflow.spreads_weights:
        product = type.kernel(_trip("spread", dataflow.spread.width), shared)
    else:
        product = type.kernel(shared, _trip("spread", dataflow.spread.width))
    if in_chunks:
        add([0.0], places["sum"])
        product += read(Array("sum", 0), is_float=True)
    add([product], places["sum"])

    return place(map_kernels(graphs, features=features, shared={"shared"}), places)


def _trip(name: str, width: int) -> list[Value]:
    return [read(Array(name, width), element, is_float=False) for element in range(width)]
