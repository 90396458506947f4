"""What a run did: the calls and the lane's counters for each op, type and shape."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from .. import Counters, Device
from .._files import atomic_write

FORMAT = 1


@dataclass(frozen=True)
class Op:
    """`y[*batch, N, M] = x[*batch, N, K] · w[*w_batch, M, K]`, and where it ran."""

    op: str
    type: str
    x_type: str
    m: int
    n: int
    k: int
    batch: tuple[int, int]
    w_batch: tuple[int, int]
    weights: bool
    """Whether `w` is constant, and so uploaded once."""
    where: Literal["lane", "host"]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Op":
        names: dict[str, Any] = {key: fields[key].lower() for key in ("op", "type", "x_type")}
        batches = {key: tuple(fields[key]) for key in ("batch", "w_batch")}
        return cls(**{**fields, **names, **batches})

    @property
    def macs(self) -> int:
        return self.m * self.n * self.k * math.prod(self.batch)


class Profile:
    def __init__(self, device: Device) -> None:
        self.backend = device.backend
        self.config = device.config
        self.calls: Counter[Op] = Counter()
        self.macs = {"lane": 0, "host": 0}
        self._counters: dict[Op, Counters] = {}

    def add(self, op: Op, counters: Counters | None = None) -> None:
        """Count one call. An op on the host has no `counters`."""
        self.calls[op] += 1
        self.macs[op.where] += op.macs
        if counters is not None:
            self._counters[op] = self._counters.get(op, Counters()) + counters

    @property
    def counters(self) -> Counters:
        return sum(self._counters.values(), Counters())

    def save(self, path: Path) -> None:
        rows = [
            {**asdict(op), "calls": calls, "macs": calls * op.macs}
            | _costs(self._counters.get(op, Counters()))
            for op, calls in self.calls.items()
        ]
        document = {
            "format": FORMAT,
            "backend": self.backend,
            "config": self.config.as_dict(),
            **_costs(self.counters),
            "macs": self.macs,
            "ops": sorted(rows, key=lambda row: (-row["cycles"], -row["macs"])),
        }
        with atomic_write(path) as file:
            file.write(json.dumps(document, indent=1).encode() + b"\n")


def _costs(counters: Counters) -> dict[str, Any]:
    return {
        "cycles": counters.cycles,
        "phases": dict(counters.phases),
        "stalls": counters.stalls,
        "ops_issued": counters.ops,
        "bytes_in": counters.bytes_in,
        "bytes_out": counters.bytes_out,
    }
