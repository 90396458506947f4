"""The clocks and the traffic of a trace's calls on one design."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...drivers import open_device
from ...drivers._errors import CglaError
from ...drivers._executor import Job
from ...drivers.ggml._op import Op
from ...drivers.ggml._trace import Trace
from ...drivers.kernels._matmul_types import MATMUL_TYPES
from ...drivers.matmul._plan import plan_matmul
from ...rtl import Config
from ...sim._timing import time_list

MOST_MACS, MOST_MATRICES = 1 << 40, 1 << 16  # Of one call.


class Cost(NamedTuple):
    cycles: int
    bytes_moved: int


@dataclass(frozen=True)
class Workload:
    """A trace's calls on the lane: each op once, and the order in which they ran."""

    ops: tuple[Op, ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, trace: Trace) -> "Workload":
        numbers = {op: n for n, op in enumerate(op for op in trace.ops if op.where == "lane")}
        if not numbers:
            raise CglaError("nothing in the trace ran on the lane; record another")
        for op in numbers:
            _check(op)
        return cls(tuple(numbers), tuple(numbers[op] for op in trace.calls if op in numbers))


@dataclass(frozen=True)
class Point:
    config: Config
    bytes_per_clock: float = math.inf  # What the memory gives all lanes together.
    backend: str = "model"


def cost(workload: Workload, point: Point) -> Cost:
    """As in the driver, a lane is configured only if its last job had another program."""
    jobs = [_job(op, point.config) for op in workload.ops]
    programs = [id(job.image) for job in jobs]
    held = [0] * point.config.lanes
    calls: Counter[tuple[int, tuple[bool, ...]]] = Counter()
    for number in workload.order:
        lanes = len(jobs[number].lists)
        calls[number, tuple(program == programs[number] for program in held[:lanes])] += 1
        held[:lanes] = [programs[number]] * lanes

    cycles = bytes_moved = 0
    for (number, configured), count in calls.items():
        if point.backend == "model":
            one = _predicted(jobs[number], configured, point)
        else:
            one = _measured(workload.ops[number], all(configured), point)
        cycles, bytes_moved = cycles + count * one.cycles, bytes_moved + count * one.bytes_moved
    return Cost(cycles, bytes_moved)


def _predicted(job: Job, configured: tuple[bool, ...], point: Point) -> Cost:
    """Lanes run like lists side by side, so each that works gets an equal share of the memory."""
    share = point.bytes_per_clock / len(job.lists)
    timings = [
        time_list(commands.words[job.setup if is_configured else 0 :], point.config, share)
        for commands, is_configured in zip(job.lists, configured, strict=True)
    ]
    return Cost(max(each.cycles for each in timings), sum(each.bytes_moved for each in timings))


def _measured(op: Op, is_configured: bool, point: Point) -> Cost:
    """No clock depends on the values, so the operands are zeros."""
    type = MATMUL_TYPES[op.type]
    w = np.zeros((*op.w_batch, op.m, op.k // type.block_values * type.block_items), type.dtype)
    x = np.zeros((*op.batch, op.n, op.k), np.float32)
    with open_device(point.backend, **point.config.as_dict()) as device:
        if is_configured:
            device.matmul(w, x, op.type)
        before = device.counters
        device.matmul(w, x, op.type)
        counters = device.counters - before
    return Cost(counters.cycles, counters.bytes_in + counters.bytes_out)


def _job(op: Op, config: Config) -> Job:
    batch = math.prod(op.w_batch)
    rows = op.n * math.prod(op.batch) // batch
    return plan_matmul(MATMUL_TYPES[op.type], config, batch=batch, m=op.m, n=rows, k=op.k).job


def _check(op: Op) -> None:
    type = MATMUL_TYPES.get(op.type)
    if op.op != "MUL_MAT" or type is None or op.k % type.block_values:
        raise CglaError(
            f"the lane has no kernel for the trace's {op.op!r} of {op.type!r} with K={op.k};"
            " record the trace again"
        )
    if op.call_macs > MOST_MACS or math.prod(op.w_batch) > MOST_MATRICES:
        raise CglaError(
            f"an op of the trace is over the limit of {MOST_MACS:,} MACs or {MOST_MATRICES:,}"
            " matrices; record it with a smaller batch"
        )
