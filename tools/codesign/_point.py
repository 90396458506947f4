"""The clocks and the traffic of a trace's calls on one design."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...drivers import Device, open_device
from ...drivers._compiler import plan_matmul
from ...drivers._ggml import kernels
from ...drivers._host import CglaError
from ...drivers._recording import MATMUL, Op, Trace
from ...drivers._runtime import Job
from ...drivers.kernels._matmul_types import MATMUL_TYPES
from ...rtl import Config
from ...sim._model import time_list
from ._planning import PlanningDevice

MOST_MACS, MOST_MATRICES, MOST_VALUES = 1 << 40, 1 << 16, 1 << 28  # Of one call.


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
    jobs = [_jobs(op, point.config) for op in workload.ops]
    held = [0] * point.config.lanes

    def configure(job: Job) -> tuple[bool, ...]:
        """Whether each of the job's lanes already was."""
        lanes, program = len(job.lists), id(job.image)
        before, held[:lanes] = held[:lanes], [program] * lanes
        return tuple(each == program for each in before)

    calls = Counter((number, tuple(map(configure, jobs[number]))) for number in workload.order)
    cycles = bytes_moved = 0
    for (number, states), count in calls.items():
        if point.backend == "model":
            parts = [_predicted(*pair, point) for pair in zip(jobs[number], states, strict=True)]
        else:
            parts = [_measured(workload.ops[number], all(states[0]), point)]
        cycles += count * sum(part.cycles for part in parts)
        bytes_moved += count * sum(part.bytes_moved for part in parts)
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
    with open_device(point.backend, **point.config.as_dict()) as device:
        if is_configured:
            _run_on_zeros(device, op)
        before = device.counters
        _run_on_zeros(device, op)
        counters = device.counters - before
    return Cost(counters.cycles, counters.bytes_in + counters.bytes_out)


def _run_on_zeros(device: Device, op: Op) -> None:
    """No clock depends on the values."""
    if op.op != MATMUL:
        kernels.apply(device, op, [np.zeros(shape, np.float32) for shape in op.shapes])
        return
    type = MATMUL_TYPES[op.type]
    w = np.zeros((*op.w_batch, op.m, op.k // type.block_values * type.block_items), type.dtype)
    device.matmul(w, np.zeros((*op.batch, op.n, op.k), np.float32), op.type)


def _jobs(op: Op, config: Config) -> list[Job]:
    if op.op == MATMUL:  # Planned directly, since packing its zeros would take long.
        type, batch = MATMUL_TYPES[op.type], math.prod(op.w_batch)
        rows = op.n * math.prod(op.batch) // batch
        return [plan_matmul(type, config, batch=batch, m=op.m, n=rows, k=op.k).job]
    device = PlanningDevice(config)
    try:
        _run_on_zeros(device, op)
    except (ValueError, TypeError, IndexError) as error:
        raise CglaError(
            f"{config.units} units with {config.lmm_kb} KB cannot run the trace's {op.op}"
            f" ({error}); sweep other values, or record the trace again"
        ) from error
    return device.jobs


def _check(op: Op) -> None:
    type = MATMUL_TYPES.get(op.type)
    is_matmul = op.op == MATMUL and type and op.k % type.block_values == 0
    if not is_matmul and op.op not in kernels.NAMES:
        raise CglaError(
            f"the lane has no kernel for the trace's {op.op!r} of {op.type!r} with K={op.k};"
            " record the trace again"
        )
    sizes = op.call_macs / MOST_MACS, math.prod(op.w_batch) / MOST_MATRICES
    if max(*sizes, sum(map(math.prod, op.shapes)) / MOST_VALUES) > 1:
        raise CglaError(
            f"the trace has a {op.op} that is over the limit of a sweep; record it with a smaller"
            " batch"
        )
