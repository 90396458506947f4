"""Adds up a device's runs as they happen, into its profile and its trace."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._compiler import Machine, Plan, Ran
from .._runtime import PHASES, Counters
from .labels import Group, groups
from .op import Op, Stage
from .profile import HostSeconds, Macs, Profile, Row, StageCosts
from .sections import section_costs, shared_out
from .trace import Sample, Trace

_MOST_UNSETTLED = 512  # Distinct runs, each of which keeps its plan alive.
_MEASURED = ("cycles", "stalls", "ops", "bytes_in", "bytes_out")
_OVER_THE_LINK = ("rings", "bytes_sent", "bytes_received")
STEPS = ("pack", "send", "wait", "unpack")


class Usage(NamedTuple):
    """A device's totals, without what is pending. `seconds` are the driver's, by `STEPS`."""

    counters: Counters = Counters()
    seconds: tuple[float, ...] = (0.0,) * len(STEPS)

    def plus(self, other: "Usage") -> "Usage":
        seconds = map(operator.add, self.seconds, other.seconds)
        return Usage(self.counters + other.counters, tuple(seconds))

    def since(self, other: "Usage") -> "Usage":
        seconds = (max(a - b, 0.0) for a, b in zip(self.seconds, other.seconds, strict=True))
        return Usage(self.counters - other.counters, tuple(seconds))


class Source(Protocol):
    """What a recorder needs of a device."""

    clock_mhz: float

    @property
    def backend(self) -> str: ...
    @property
    def machine(self) -> Machine: ...
    @property
    def usage(self) -> Usage: ...
    def listen(self, listener: Callable[[Ran], None]) -> Callable[[], None]: ...


class Ring(NamedTuple):
    """One run of a plan, with what the device did between the run before and its end."""

    plan: Plan
    groups: Sequence[Group]
    usage: Usage


@dataclass(eq=False)
class _Runs:
    """Those of one plan with one list of labels."""

    plan: Plan
    labels: Sequence[object]
    groups: tuple[Group, ...]
    calls: tuple[Op, ...]
    macs: int
    count: int = 0
    usage: Usage = field(default_factory=Usage)


@dataclass
class _Totals:
    op: Op
    tensor: str
    fused: tuple[str, ...] = ()
    calls: int = 0
    macs: int = 0
    usage: Usage = field(default_factory=Usage)
    unit_clocks: Any = 0  # An array, for an op on the lane.
    lmm_clocks: float = 0  # Each clock counts for the share of an LMM in use.


class Recorder:
    """Hears of each plan that the device runs, until `stop`.

    A front end wraps each op's library calls in `device.labelled(Label(op, tensor))`, and adds what
    the device cannot see: `add_host`, `tokens` and `program_seconds`. An upload is charged to the
    next ring, and a read to the one before. Running a plan again with the same label objects only
    counts it.
    """

    def __init__(self, device: Source) -> None:
        self.macs = {"lane": 0, "host": 0}
        self.tokens: Counter[Stage] = Counter()
        self.program_seconds: defaultdict[Stage, float] = defaultdict(float)
        self.listeners: list[Callable[[Ring], None]] = []
        self._device = device
        self._totals: dict[tuple[Op, tuple[str, ...]], _Totals] = {}
        self._unsettled: dict[tuple[Plan, tuple[Group, ...]], _Runs] = {}
        self._latest: dict[Plan, _Runs] = {}
        self._last: _Runs | None = None
        self._calls: list[Sequence[Op]] = []
        self._unclaimed = Usage()  # With no ring before or after it.
        self._charged = device.usage
        self._stop_listening: Callable[[], None] | None = device.listen(self._add)

    def stop(self) -> None:
        if self._stop_listening:
            self._charge_the_rest()
            self._stop_listening()
            self._stop_listening = None

    def has_seen(self, op: Op) -> bool:
        """Whether `add_host` has."""
        return (op, ()) in self._totals

    def add_host(self, op: Op, tensor: str) -> None:
        totals = self._totals.get((op, ())) or self._totals.setdefault(
            (op, ()), _Totals(op, tensor)
        )
        totals.calls += 1
        totals.macs += op.call_macs
        self.macs["host"] += op.call_macs
        self._calls.append((totals.op,))

    def profile(self) -> Profile:
        self._charge_the_rest()
        self._settle()
        everything = list(self._totals.values())
        rows = [
            Row(
                **{each.name: getattr(totals.op, each.name) for each in fields(Op)},
                **self._costs([totals], 0),
                tensor=totals.tensor,
                fused=totals.fused,
                calls=totals.calls,
                macs=totals.macs,
                unit_clocks=totals.unit_clocks.tolist() if totals.op.where == "lane" else [],
            )
            for totals in everything
        ]
        stages: dict[Stage, StageCosts] = {}
        for stage, tokens in self.tokens.items():
            own = [each for each in everything if each.op.stage == stage]
            costs = self._costs(own, self.program_seconds[stage])
            stages[stage] = StageCosts(**costs, tokens=tokens, macs=_macs(own))
        config, memory = self._device.machine
        gbps = memory.bytes_per_clock * self._device.clock_mhz / 1000
        return Profile(
            **self._costs(everything, sum(self.program_seconds.values()), self._unclaimed),
            backend=self._device.backend,
            config=config,
            clock_mhz=self._device.clock_mhz,
            memory_gbps=float(f"{gbps:.12g}") if math.isfinite(gbps) else None,
            memory_latency=memory.latency,
            macs=_macs(everything),
            stages=stages,
            ops=sorted(rows, key=lambda row: (-row.cycles, -row.macs)),
        )

    def trace(self, samples: Sequence[Sample] = ()) -> Trace:
        calls = [op for each in self._calls for op in each]
        return Trace(calls, tuple(samples), self.profile().seconds.working)

    def _add(self, ran: Ran) -> None:
        before, self._charged = self._charged, self._device.usage
        usage = own = self._charged.since(before)
        if self._last and (size := usage.counters.bytes_received - ran.counters.bytes_received):
            reading = Usage(Counters(bytes_received=size), (0, 0, 0, usage.seconds[-1]))
            self._last.usage, own = self._last.usage.plus(reading), usage.since(reading)
        if len(self._unsettled) >= _MOST_UNSETTLED:
            self._settle()
            self._unsettled, self._latest = {}, {}
        runs = self._runs_of(ran)
        runs.count, runs.usage, self._last = runs.count + 1, runs.usage.plus(own), runs
        self.macs["lane"] += runs.macs
        self._calls.append(runs.calls)
        for listener in self.listeners:
            listener(Ring(ran.plan, runs.groups, usage))

    def _runs_of(self, ran: Ran) -> _Runs:
        latest = self._latest.get(ran.plan)
        if latest and all(map(operator.is_, latest.labels, ran.labels)):
            return latest
        found = tuple(groups(ran.plan, ran.labels))
        calls = tuple(call.op for group in found for call in group.calls)
        runs = _Runs(ran.plan, (), found, calls, sum(group.macs for group in found))
        runs = self._latest[ran.plan] = self._unsettled.setdefault((ran.plan, found), runs)
        runs.labels = list(ran.labels)
        return runs

    def _charge_the_rest(self) -> None:
        if self._stop_listening and self._last:
            before, self._charged = self._charged, self._device.usage
            self._last.usage = self._last.usage.plus(self._charged.since(before))
            self._unclaimed = Usage()
        elif self._stop_listening:
            self._unclaimed = self._device.usage.since(self._charged)

    def _settle(self) -> None:
        """Share out what each distinct run has cost since the last time."""
        for runs in self._unsettled.values():
            if not runs.count and runs.usage == Usage() and runs is not self._last:
                continue
            sections = section_costs(runs.plan)
            weights = [
                sum((sections[number].counters for number in group.sections), Counters())
                for group in runs.groups
            ]
            for group, usage in zip(runs.groups, _shares(runs.usage, weights), strict=True):
                key = group.op, group.fused
                if key not in self._totals:
                    self._totals[key] = _Totals(group.op, group.calls[0].tensor, group.fused)
                totals, own = self._totals[key], [sections[number] for number in group.sections]
                totals.calls += runs.count
                totals.macs += runs.count * group.macs
                totals.usage = totals.usage.plus(usage)
                totals.unit_clocks += runs.count * sum(each.unit_clocks for each in own)
                clocks = [each.counters.cycles + 1 for each in own]
                in_use = float(np.average([each.lmm_use for each in own], weights=clocks))
                totals.lmm_clocks += in_use * usage.counters.cycles
            runs.count, runs.usage = 0, Usage()

    def _costs(
        self, group: Sequence[_Totals], program_seconds: float, usage: Usage | None = None
    ) -> dict[str, Any]:
        usage = usage or Usage()
        for each in group:
            usage = usage.plus(each.usage)
        counters, config = usage.counters, self._device.machine.config
        on_lane = [each for each in group if each.op.where == "lane"]
        cycles = counters.cycles or 1
        return {
            **{name: getattr(counters, name) for name in ("cycles", "stalls", *_OVER_THE_LINK)},
            "phases": dict(counters.phases),
            "overlap": sum(_overlap(each.usage.counters) for each in group),
            "ops_issued": counters.ops,
            "pe_use": min(counters.ops / (cycles * config.lanes * config.units), 1),
            "lmm_use": min(sum(each.lmm_clocks for each in group) / cycles, 1),
            "bytes_in": counters.bytes_in,
            "bytes_out": counters.bytes_out,
            "padding_saved": sum(each.calls * each.op.call_padding for each in on_lane),
            "seconds": HostSeconds(
                program=program_seconds, **dict(zip(STEPS, usage.seconds, strict=True))
            ),
        }


def _shares(usage: Usage, weights: Sequence[Counters]) -> list[Usage]:
    """Each counter goes by its prediction, and what the link and the host did by the clocks."""
    if len(weights) == 1:
        return [usage]
    measured, clocks = usage.counters, [each.cycles for each in weights]
    totals = {name: shared_out(getattr(measured, name), clocks) for name in _OVER_THE_LINK}
    for name in _MEASURED:
        totals[name] = shared_out(getattr(measured, name), [getattr(w, name) for w in weights])
    phases = {
        name: shared_out(measured.phases[name], [each.phases[name] for each in weights])
        for name in PHASES
    }
    whole = sum(clocks)
    return [
        Usage(
            Counters(
                **{name: each[n] for name, each in totals.items()},
                phases={name: each[n] for name, each in phases.items()},
            ),
            tuple(seconds * own / whole for seconds in usage.seconds),
        )
        for n, own in enumerate(clocks)
    ]


def _macs(group: Sequence[_Totals]) -> Macs:
    macs = {"lane": 0, "host": 0}
    for each in group:
        macs[each.op.where] += each.macs
    return Macs(**macs)


def _overlap(counters: Counters) -> int:
    """A lower bound, since no counter sees the clocks in which commands are fetched."""
    return max(0, sum(counters.phases.values()) - counters.cycles)
