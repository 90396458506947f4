"""A statement's arithmetic, and its mappings. Statements that compute the same share one."""

import functools
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .indexing import Axis
from .instructions import Part
from .mapping import Mapped, map_loop
from .nodes import (
    Carry,
    Formula,
    Last,
    Lookup,
    MappingError,
    Node,
    Read,
    Role,
    Scatter,
    Upstream,
    Word,
    in_order,
    operands,
    phases,
    rebuilt,
    signature,
)

_UNROLLS = (2, 4)
_MOST_UNROLLED_OPS = 96
_WORTH_UNROLLING = 0.9  # The share of a trip's steps that must be left.


class Form(NamedTuple):
    """For an axis in chunks: each `keeps_state` in the LMM, and each but the first `resumes`."""

    unroll: int = 1
    keeps_state: bool = False
    resumes: bool = False


class StepCounts(NamedTuple):
    """Steps: once, for each row, and for each trip. `steps` counts the program's."""

    setup: int
    row: int
    trip: int
    passes: int
    steps: int


class LoopBody:
    def __init__(self, formula: Formula, features: tuple[str, ...]) -> None:
        self.origin = formula.origin
        self._formula = formula
        self._features = features
        self._nodes = in_order(formula.stores.values())
        self._mapped: dict[Form, Mapped | None] = {}
        self._carries = [node for node in self._nodes if isinstance(node, Carry)]
        self._scatters = any(isinstance(node, Scatter) for node in self._nodes)
        # The kernel's line that asked for each `Upstream` and each table, for errors.
        self.line_origin = next((n.origin for n in self._nodes if isinstance(n, Upstream)), "")
        self.table_origins = {
            node.place.number: node.origin
            for node in self._nodes
            if isinstance(node, Lookup) and isinstance(node.place, Word)
        }
        self.is_sequential = any(isinstance(n, Carry | Last | Scatter) for n in self._nodes)

        # A sum that is also a result needs no second word.
        results = {n.source: word for word, n in formula.stores.items() if isinstance(n, Last)}
        self._states: dict[Carry, Word] = {}
        self.states = 0
        for carry in self._carries:
            word = results.get(operands(carry)[-1], Word(Role.STATE, self.states, varies=False))
            self._states[carry] = word
            self.states += word.role == Role.STATE

    @staticmethod
    def of(formula: Formula, features: tuple[str, ...]) -> "LoopBody":
        structure = tuple(formula.stores), signature(formula.stores.values()), formula.origin
        return _interned(_Key(formula, structure), features)

    def mapped(self, form: Form) -> Mapped:
        form = form._replace(
            keeps_state=form.keeps_state and self.states > 0,
            resumes=form.resumes and bool(self._carries),
        )
        if form not in self._mapped:
            may_cut = form.unroll == 1 and not self._scatters
            self._mapped[form] = map_loop(self._in_form(form), self._features, may_cut=may_cut)
        return self._mapped[form]  # pyright: ignore[reportReturnType]

    @functools.cache  # noqa: B019
    def cost(self, unroll: int) -> StepCounts:
        passes = self.mapped(Form(unroll)).passes
        setup = sum(each.setup for each in passes)
        trip, steps = (sum(each.schedule.cost[n] for each in passes) for n in range(2))
        return StepCounts(setup, steps - trip, trip, len(passes), setup + steps)

    @functools.cached_property
    def temporaries(self) -> Counter[bool]:
        """The slots that any form needs, by whether they vary."""
        counts = Counter[bool]()
        for form in (Form(), Form(1, keeps_state=True), Form(1, keeps_state=True, resumes=True)):
            for word, slot in self.mapped(form).slots.items():
                counts[word.varies] = max(counts[word.varies], slot + 1)
        return counts

    def unrolls(self, inner: Axis | None, *, in_chunks: bool = False) -> list[int]:
        """The numbers of trips that are worth taking as one, since they fill each other's waits."""
        found = [1]
        for unroll in self._useful_unrolls if inner and inner.size > 1 else ():
            if inner and (not self.is_sequential or inner.size % unroll == 0):
                with suppress(MappingError):
                    for resumes in (False, True) if in_chunks else ():
                        self.mapped(Form(unroll, keeps_state=True, resumes=resumes))
                    found.append(unroll)
        return found

    @functools.cached_property
    def _useful_unrolls(self) -> list[int]:
        passes = self.mapped(Form()).passes
        if len(passes) > 1 or any(isinstance(node, Upstream | Scatter) for node in self._nodes):
            return []
        ops = sum(each.part == Part.BODY for each in passes[0].schedule.positions)
        found, best = [], self.cost(1).trip
        with suppress(MappingError):
            for unroll in _UNROLLS:
                if ops > _WORTH_UNROLLING * best or ops * unroll > _MOST_UNROLLED_OPS:
                    break
                if (trip := self.cost(unroll).trip / unroll) > _WORTH_UNROLLING * best:
                    break
                found, best = [*found, unroll], trip
        return found

    def _in_form(self, form: Form) -> Formula:
        stores = dict(self._formula.stores)
        for carry, word in self._states.items() if form.keeps_state else ():
            stores.setdefault(word, Last(operands(carry)[-1]))
        found = phases(in_order(stores.values()))
        carries = {
            carry: Carry(Read(word) if form.resumes else carry.initial, carry.origin)
            for carry, word in self._states.items()
        }
        given: dict[Node, Node] = {node: node for node, phase in found.items() if phase == 0}
        latest: dict[Node, Node] = dict(carries.items())
        roots = [*stores.values(), *(operands(carry)[-1] for carry in carries)]
        copied: dict[Word, Node] = {}
        for copy in range(form.unroll):
            copies = rebuilt(roots, given | latest, functools.partial(_in_copy, copy=copy))
            latest = {carry: copies[operands(carry)[-1]] for carry in carries}
            copied |= {_word_in_copy(word, copy): copies[node] for word, node in stores.items()}
        for original, carry in carries.items():
            carry.update = latest[original]
        return Formula(copied, self.origin)


def _in_copy(node: Node, copy: int) -> Node:
    if isinstance(node, Read | Lookup) and isinstance(node.place, Word):
        return replace(node, place=_word_in_copy(node.place, copy))
    return node


def _word_in_copy(word: Word, copy: int) -> Word:
    return word._replace(copy=copy) if word.varies else word


@dataclass(frozen=True)
class _Key:
    formula: Formula = field(compare=False)
    structure: Hashable


@functools.lru_cache(maxsize=4096)
def _interned(key: _Key, features: tuple[str, ...]) -> LoopBody:
    return LoopBody(key.formula, features)
