"""A run as a timeline in the Trace Event format, which Perfetto opens."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from ...drivers._host import atomic_write
from ...drivers._recording import Call, Recorder
from ...drivers._runtime import unpack
from ...rtl import Config, _isa
from ...rtl._isa import Opcode
from ...sim._model import time_list

MOST_EVENTS = 1_000_000  # About 80 MB.
_HOST, _OPS, _FIRST_LANE = 1, 2, 3  # Tracks. Each lane has one for transfers and one for EXEC.


class Timeline:
    """Host time is as measured; the lane's clocks are put between, at `clock_mhz`."""

    def __init__(self, recorder: Recorder, config: Config, clock_mhz: float) -> None:
        self._recorder = recorder
        self._config = config
        self._clock_mhz = clock_mhz
        self._events: list[str] = []
        self._now = 0.0  # Microseconds.
        self._program_seconds = 0.0

    def add(self, call: Call) -> None:
        if len(self._events) >= MOST_EVENTS:
            return
        self._catch_up()
        self._host("pack", call.seconds["pack"])
        self._host("send", call.seconds["send"])
        op, length = call.op, call.counters.cycles / self._clock_mhz
        details = {"tensor": call.tensor, "stage": op.stage, "clocks": call.counters.cycles}
        name = f"{op.op} {op.type} M={op.m} N={op.n} K={op.k}"
        self._slice(_OPS, name, self._now, length, args=details)
        self._add_commands(call)
        self._now += length
        self._host("unpack", call.seconds["unpack"])

    def save(self, path: Path) -> None:
        if len(self._events) < MOST_EVENTS:
            self._catch_up()
        else:
            print(f"cgla: warning: {path} ends early, at {MOST_EVENTS:,} events", file=sys.stderr)
        events = ",\n".join([*map(json.dumps, self._track_names()), *self._events])
        with atomic_write(path) as file:
            file.write(f'{{"displayTimeUnit": "ns", "traceEvents": [\n{events}\n]}}\n'.encode())

    def _add_commands(self, call: Call) -> None:
        start = self._now
        for lists in call.jobs:
            timings = [time_list(commands.words, self._config) for commands in lists]
            for lane, (commands, timing) in enumerate(zip(lists, timings, strict=True)):
                spans = (timing.spans / self._clock_mhz).tolist()
                for head, (first, length) in zip(commands.words[:, 0].tolist(), spans, strict=True):
                    opcode = Opcode(unpack(_isa.Transfer, head)["opcode"])
                    track = _FIRST_LANE + 2 * lane + (opcode == Opcode.EXEC)
                    self._slice(track, opcode.name, start + first, length)
            start += max(timing.cycles for timing in timings) / self._clock_mhz

    def _catch_up(self) -> None:
        so_far = sum(self._recorder.program_seconds.values())
        self._host("program", so_far - self._program_seconds)
        self._program_seconds = so_far

    def _host(self, name: str, seconds: float) -> None:
        self._slice(_HOST, name, self._now, seconds * 1e6)
        self._now += seconds * 1e6

    def _slice(self, track: int, name: str, start: float, length: float, **more: object) -> None:
        # Both ends are rounded alike, so that slices which touch do not come to overlap.
        start, end = round(start, 3), round(start + length, 3)
        times = {"ts": start, "dur": round(end - start, 3)}
        event = {"ph": "X", "pid": 1, "tid": track, "name": name, **times, **more}
        self._events.append(json.dumps(event, separators=(",", ":")))

    def _track_names(self) -> Iterator[dict[str, object]]:
        lanes = range(self._config.lanes)
        parts = [f"lane {lane} {part}" for lane in lanes for part in ("transfers", "EXEC")]
        for track, name in enumerate(["host", "ops", *parts], start=_HOST):
            yield {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}}
