"""Tells the driver's time from the program's."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """One device's. The program's time is the process's CPU time outside all of them."""

    _all_cpu_seconds = 0.0

    def __init__(self) -> None:
        self._seconds = 0.0
        self._starts: tuple[float, float] | None = None  # On the wall, and on the CPU.

    @property
    def driver_seconds(self) -> float:
        return self._seconds + (time.perf_counter() - self._starts[0] if self._starts else 0)

    @property
    def program_seconds(self) -> float:
        now = self._starts[1] if self._starts else time.process_time()
        return now - Stopwatch._all_cpu_seconds

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._starts:
            yield
            return
        self._starts = wall, cpu = time.perf_counter(), time.process_time()
        try:
            yield
        finally:
            self._seconds += time.perf_counter() - wall
            Stopwatch._all_cpu_seconds += time.process_time() - cpu
            self._starts = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the work of recording, which is neither's."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds -= time.perf_counter() - start
