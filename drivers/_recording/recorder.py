"""Adds up a run's calls as they happen, into its profile."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ...rtl import Config, _isa
from ...rtl._config import bank_words
from ...rtl._isa import Opcode
from .._runtime import Bounds, CommandList, Counters, Run, unpack
from .op import Op, Stage
from .profile import HostSeconds, Macs, Profile, Row, StageCosts


class Call(NamedTuple):
    """One op on the lane."""

    op: Op
    tensor: str
    counters: Counters
    seconds: Mapping[str, float]  # The driver's.
    jobs: Sequence[Sequence[CommandList]]  # Each job has a list for each lane that it uses.


@dataclass
class _Totals:
    op: Op
    tensor: str = ""
    calls: int = 0
    counters: Counters = field(default_factory=Counters)
    seconds: Counter[str] = field(default_factory=Counter)
    unit_clocks: Sequence[int] = ()  # Of one call.
    lmm_use: float = 0


class Recorder:
    def __init__(self, backend: str, config: Config) -> None:
        self.calls: list[Op] = []
        self.macs = {"lane": 0, "host": 0}
        self.tokens: Counter[Stage] = Counter()
        self.program_seconds: defaultdict[Stage, float] = defaultdict(float)
        self._backend = backend
        self._config = config
        self._totals: dict[Op, _Totals] = {}

    def has_seen(self, op: Op) -> bool:
        return op in self._totals

    def add_host(self, op: Op, tensor: str) -> None:
        self._count(op, tensor)

    def add(self, call: Call) -> None:
        totals = self._count(call.op, call.tensor)
        totals.counters += call.counters
        totals.seconds.update(call.seconds)
        if totals.calls == 1:  # A shape's lists are the same each time.
            totals.unit_clocks, totals.lmm_use = _occupancy(call.jobs, self._config)

    def profile(self) -> Profile:
        everything = list(self._totals.values())
        rows = [
            Row(
                **asdict(each.op),
                **self._costs([each], 0),
                tensor=each.tensor,
                calls=each.calls,
                macs=each.calls * each.op.call_macs,
                unit_clocks=[each.calls * clocks for clocks in each.unit_clocks],
            )
            for each in everything
        ]
        stages: dict[Stage, StageCosts] = {}
        for stage, tokens in self.tokens.items():
            own = [each for each in everything if each.op.stage == stage]
            costs = self._costs(own, self.program_seconds[stage])
            stages[stage] = StageCosts(**costs, tokens=tokens, macs=_macs(own))
        return Profile(
            **self._costs(everything, sum(self.program_seconds.values())),
            backend=self._backend,
            config=self._config,
            macs=_macs(everything),
            stages=stages,
            ops=sorted(rows, key=lambda row: (-row.cycles, -row.macs)),
        )

    def _count(self, op: Op, tensor: str) -> _Totals:
        totals = self._totals.get(op) or self._totals.setdefault(op, _Totals(op, tensor))
        totals.calls += 1
        self.calls.append(totals.op)
        self.macs[op.where] += op.call_macs
        return totals

    def _costs(self, group: Sequence[_Totals], program_seconds: float) -> dict[str, Any]:
        counters = sum((each.counters for each in group), Counters())
        seconds: Counter[str] = Counter()
        for each in group:
            seconds.update(each.seconds)
        on_lane = [each for each in group if each.op.where == "lane"]
        cycles = counters.cycles or 1
        return {
            "cycles": counters.cycles,
            "phases": dict(counters.phases),
            "overlap": sum(_overlap(each.counters) for each in group),
            "stalls": counters.stalls,
            "ops_issued": counters.ops,
            "pe_use": counters.ops / (cycles * self._config.lanes * self._config.units),
            "lmm_use": sum(each.lmm_use * each.counters.cycles for each in group) / cycles,
            "bytes_in": counters.bytes_in,
            "bytes_out": counters.bytes_out,
            "padding_saved": sum(each.calls * each.op.call_padding for each in on_lane),
            "seconds": HostSeconds(program=program_seconds, **seconds),
        }


def _macs(group: Sequence[_Totals]) -> Macs:
    macs = {"lane": 0, "host": 0}
    for each in group:
        macs[each.op.where] += each.calls * each.op.call_macs
    return Macs(**macs)


def _overlap(counters: Counters) -> int:
    """A lower bound, since no counter sees the clocks in which commands are fetched."""
    return max(0, sum(counters.phases.values()) - counters.cycles)


def _occupancy(jobs: Sequence[Sequence[CommandList]], config: Config) -> tuple[list[int], float]:
    """The clocks that each unit of each lane computes for, and the share of an LMM in use."""
    clocks, bank_tops = [0] * (config.lanes * config.units), [0, 0]
    for lane, commands in (pair for lists in jobs for pair in enumerate(lists)):
        slots_by_width: Counter[int] = Counter()
        for words in commands.words:
            command = int.from_bytes(words.tobytes(), "little")
            move = unpack(_isa.Transfer, command)
            if move["opcode"] in (Opcode.LOAD, Opcode.DRAIN):
                top = move["offset"] + move["chunk"]
                bank_tops[move["bank"]] = max(bank_tops[move["bank"]], top)
            elif move["opcode"] == Opcode.EXEC:
                run = _run_of(command)
                slots_by_width[run.units] += run.slots
        for width, slots in slots_by_width.items():
            for unit in range(width):
                clocks[lane * config.units + unit] += slots
    return clocks, sum(bank_tops) / (2 * bank_words(config))


def _run_of(command: int) -> Run:
    fields = unpack(_isa.Exec, command)
    inner, middle, outer = unpack(_isa.Exec.as_shape()["trips"].shape, fields["trips"]).values()
    bounds = Bounds(*(fields[name] for name in Bounds._fields))
    return Run(bounds, (inner, middle, outer), (), fields["units"])
