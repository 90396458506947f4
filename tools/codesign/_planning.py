"""A device with no lane behind it, which keeps the jobs that the driver makes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ...drivers import Counters, Device
from ...drivers._runtime import Executor, Job
from ...rtl import Config


class _JobKeeper(Executor):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.counters = Counters()
        self.seconds, self.cpu_seconds = defaultdict(float), defaultdict(float)
        self.jobs: list[Job] = []

    def run(self, job: Job, inputs: Sequence[object]) -> np.ndarray:
        self.jobs.append(job)
        return np.zeros(job.output_bytes, np.uint8)


class PlanningDevice(Device):
    """Every result is zeros."""

    def __init__(self, config: Config) -> None:
        self._executor = keeper = _JobKeeper(config)
        self.jobs = keeper.jobs

    @contextmanager
    def _in_use(self) -> Iterator[Executor]:
        yield self._executor
