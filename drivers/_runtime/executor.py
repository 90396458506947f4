"""Gives buffers their homes, and runs jobs on them."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, zip_longest

import numpy as np

from ...rtl._isa import COMMAND_BYTES, Opcode
from .commands import CommandList, Job
from .counters import Counters
from .forecast import announce_job
from .lanes import Lanes
from .link import Link, MemorySpeed
from .memory import ALIGNMENT, Buffer, Memory, OutOfMemory, Region, aligned
from .streaming import Portion, Streamer

_JOBS_KEPT = 64
_PATCH_GAP = 4  # Unchanged commands that are cheaper to send than to skip.


@dataclass
class _KeptJob:
    """A job's image and then its lists, as device memory has them."""

    buffer: Buffer
    words: np.ndarray | None = None


class Executor:
    """Runs a job in one ring if all of it is in device memory, and in portions if not.

    A job stays in device memory, so running it again sends only the addresses that have changed.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lanes = Lanes(link)
        self._kept: dict[Job, _KeptJob] = {}
        self.memory = Memory(link.memory)
        self.config = self._lanes.config
        self.counters = Counters()
        self.seconds: dict[str, float] = dict.fromkeys(("pack", "send", "wait", "unpack"), 0.0)
        self.cpu_seconds = self.seconds.copy()

    @property
    def memory_speed(self) -> MemorySpeed:
        return self._link.memory_speed

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start, cpu_start = time.perf_counter(), time.thread_time()
        yield
        self.seconds[activity] += time.perf_counter() - start
        self.cpu_seconds[activity] += time.thread_time() - cpu_start

    def house(self, buffer: Buffer, *, sparing: Job | None = None) -> None:
        """Give `buffer` a home: in device memory, or else on the host if it may stream."""
        if self.memory.place(buffer):
            return
        self._kept = {job: kept for job, kept in self._kept.items() if job is sparing}
        if self.memory.place(buffer):
            return
        if not buffer.may_stream:
            raise OutOfMemory(
                f"a tensor of {buffer.size:,} bytes does not fit device memory, which has"
                f" {self.memory.free_bytes:,} free of {self.memory.capacity:,}, at most"
                f" {self.memory.largest_gap:,} in one piece; drop other tensors,"
                " or pass arrays, which stream from the host"
            )
        buffer.host = np.zeros(aligned(buffer.size), np.uint8)

    def evict(self, buffer: Buffer) -> None:
        """Move it from device memory to the host."""
        host = np.zeros(aligned(buffer.size), np.uint8)
        host[: buffer.size] = self.read(buffer, 0, buffer.size)
        buffer.release()
        buffer.host = host

    def write(self, buffer: Buffer, start: int, data: np.ndarray) -> None:
        """`data` is `uint8`."""
        if buffer.host is not None:
            buffer.host[start : start + data.size] = data
        elif data.size:
            assert buffer.address is not None
            self._lanes.quiesce()
            self._send(buffer.address + start, data)

    def read(self, buffer: Buffer, start: int, size: int) -> np.ndarray:
        """`uint8`, which is valid until the next call."""
        if buffer.host is not None:
            return buffer.host[start : start + size]
        assert buffer.address is not None
        return self._receive(buffer.address + start, size)

    def admit(self, job: Job) -> None:
        """Find room for `job` itself, before its temporary buffers take and give back theirs."""
        kept = self._kept.pop(job, None)
        if kept is None:
            size = aligned(job.image.size) + sum(map(len, job.lists)) * COMMAND_BYTES
            kept = _KeptJob(Buffer(size, may_stream=False))
            if len(self._kept) == _JOBS_KEPT:
                del self._kept[next(iter(self._kept))]
            if not self.memory.place(kept.buffer, from_top=True):
                return
        self._kept[job] = kept  # Last, as the most recently used.

    def run(self, job: Job, regions: Sequence[Region]) -> None:
        """`regions` are by the numbers that the job's commands give their arrays."""
        self._lanes.quiesce()
        announce_job(self._link, job, regions)
        kept = self._kept.get(job)
        if kept and all(region.host is None for region in regions):
            self._run_whole(job, kept, regions)
        else:
            self._run_in_portions(job, [*regions, Region(0, job.image)])

    def _run_whole(self, job: Job, kept: _KeptJob, regions: Sequence[Region]) -> None:
        image = kept.buffer.address
        assert image is not None
        start = image + aligned(job.image.size)
        addresses = np.array([*(region.address for region in regions), image, 0], np.uint32)
        words = np.concatenate([commands.relocated(addresses) for commands in job.lists])
        before, kept.words = kept.words, None  # A failure leaves device memory unknown.
        if before is None:
            self._send(image, job.image)
        for first, last in _changes(before, words):
            self._send(start + first * COMMAND_BYTES, words[first:last].view(np.uint8).ravel())
        kept.words = words
        firsts = np.cumsum([0, *map(len, job.lists)]).tolist()
        self._ring([(start + a * COMMAND_BYTES, b - a) for a, b in pairwise(firsts)], job)

    def _run_in_portions(self, job: Job, regions: list[Region]) -> None:
        regions.append(Region(0))  # For commands with no array.
        staging, lanes = self.memory.staging, len(job.lists)
        share = len(staging) // lanes // ALIGNMENT * ALIGNMENT
        spaces = (staging[lane * share : (lane + 1) * share] for lane in range(lanes))
        streamers = [Streamer(regions, space, self._receive) for space in spaces]
        for parts in zip(*map(_between_barriers, job.lists), strict=True):
            streams = map(Streamer.portions, streamers, parts)
            for turn in zip_longest(*streams, fillvalue=Portion(staging.start)):
                for address, data in (write for portion in turn for write in portion.writes()):
                    self._send(address, data)
                self._ring([(each.list_address, len(each.commands)) for each in turn], job)
                for address, runs in (drain for portion in turn for drain in portion.drains):
                    runs.write(self._receive(address, runs.nbytes))

    def _send(self, address: int, data: np.ndarray) -> None:
        if data.size:
            with self.timing("send"):
                self._link.write_memory(address, data)
            self.counters += Counters(bytes_sent=data.size)

    def _receive(self, address: int, size: int) -> np.ndarray:
        self.counters += Counters(bytes_received=size)
        with self.timing("unpack"):
            return self._link.read_memory(address, size)

    def _ring(self, lists: Sequence[tuple[int, int]], job: Job) -> None:
        speed, beat_bytes = self.memory_speed, self.config.bus_bits // 8
        slowdown = max(1, len(lists) * beat_bytes / speed.bytes_per_clock, speed.latency / 256)
        most_clocks = math.ceil(slowdown * sum(each.most_clocks for each in job.lists))
        with self.timing("wait"):
            self.counters += self._lanes.run(lists, most_clocks) + Counters(rings=1)


def _changes(before: np.ndarray | None, words: np.ndarray) -> Iterator[tuple[int, int]]:
    """The ranges of commands to send."""
    if before is None:
        yield 0, len(words)
    elif (changed := np.flatnonzero((before != words).any(axis=1))).size:
        for group in np.split(changed, np.flatnonzero(np.diff(changed) > _PATCH_GAP) + 1):
            yield int(group[0]), int(group[-1]) + 1


def _between_barriers(commands: CommandList) -> Iterator[CommandList]:
    """In portions, the host is the barrier."""
    barriers = np.flatnonzero(commands.opcodes() == Opcode.SYNC).tolist()
    for before, after in pairwise([-1, *barriers, len(commands)]):
        part = slice(before + 1, after)
        yield CommandList(commands.words[part], commands.arrays[part], commands.most_clocks)
