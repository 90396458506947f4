"""A nest and its tile. Estimates find the finalists, and the model's own timing picks one."""

import functools
import itertools
from typing import NamedTuple

from .._runtime import Job, time_lists
from .costs import Machine
from .emission import nest_job
from .nest import Nest
from .tiling import Tiling, best_tilings

_MOST_FINALISTS = 4
_MOST_COMMANDS = 4096  # A longer list takes long to make, and its estimate is close.
_WORTH_TIMING = 0.99  # A finalist's estimate, as a share of the best clocks so far.


class _Timed(NamedTuple):
    clocks: int
    tiling: Tiling
    job: Job


class Tiled:
    """Its arrays are numbered from 0. Until `tiling` or `job` is read, it has only an estimate."""

    def __init__(self, nest: Nest, machine: Machine) -> None:
        self.nest = nest
        self.machine = machine
        self._finalists = list(itertools.islice(best_tilings(nest, machine), _MOST_FINALISTS))
        self.estimate = self._finalists[0].clocks

    @property
    def tiling(self) -> Tiling:
        return self._winner.tiling

    @property
    def job(self) -> Job:
        return self._winner.job

    @functools.cached_property
    def _winner(self) -> _Timed:
        best = self._timed(self._finalists[0])
        if len(best.job.lists[0]) > _MOST_COMMANDS:
            return best
        for tiling in self._finalists[1:]:
            if tiling.clocks < _WORTH_TIMING * best.clocks:
                best = min(best, self._timed(tiling), key=lambda each: each.clocks)
        return best

    def _timed(self, tiling: Tiling) -> _Timed:
        job = nest_job(self.nest, tiling, self.machine)
        timing = time_lists([each.words for each in job.lists], *self.machine)
        return _Timed(timing.counters.cycles, tiling, job)
