"""Gives a job's buffers their addresses, and runs its lists."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ...rtl._config import Config, beat_words
from .commands import ADDRESS_COLUMN, CommandList, ListBuilder, Move
from .counters import Counters
from .double_buffer import Task, overlap, share_out
from .forecast import announce_job
from .lanes import Lanes
from .link import Link
from .memory import ALIGNMENT, Memory, Resident, aligned
from .streaming import Portion, portions

IMAGE, OUTPUT, FIRST_INPUT = range(3)  # A job's buffers.


@dataclass(frozen=True, eq=False)
class Job:
    """Each lane's list. All but the `setup` commands at its start can rely on the last job's."""

    lists: Sequence[CommandList]
    setup: int
    image: np.ndarray  # What CONF and REGV read.
    output_bytes: int

    @classmethod
    def of(
        cls,
        tasks: Sequence[Task],
        setup: Sequence[Move],
        image: np.ndarray,
        config: Config,
        *,
        output_bytes: int,
        keep_bank: bool = True,
    ) -> "Job":
        """Unless they `keep_bank`, a task's stages run one after another, on the banks in turn."""
        lists = []
        for share in share_out(tasks, config.lanes):
            builder = ListBuilder()
            for move in setup:
                builder.move(move)
            share = share if keep_bank else [[stage] for task in share for stage in task]
            overlap(builder, share, beat_words(config))
            lists.append(builder.build())
        return cls(lists, len(setup), image, output_bytes)


class Executor:
    """Runs a job in one ring if its buffers fit device memory, and in portions if they do not."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lanes = Lanes(link)
        self._memory = Memory(link)
        self._images: dict[int, np.ndarray] = {}  # What each lane's units are configured with.
        self.config = self._lanes.config
        self.counters = Counters()
        self.seconds: dict[str, float] = dict.fromkeys(("pack", "send", "wait", "unpack"), 0.0)
        self.cpu_seconds = self.seconds.copy()
        self.on_job: Callable[[Sequence[CommandList]], None] | None = None

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start, cpu_start = time.perf_counter(), time.thread_time()
        yield
        self.seconds[activity] += time.perf_counter() - start
        self.cpu_seconds[activity] += time.thread_time() - cpu_start

    def keep(self, data: np.ndarray) -> Resident | np.ndarray:
        """`data` as an input for many jobs: in device memory, if it fits."""
        self._lanes.quiesce()
        return self._memory.keep(data) or data

    def run(self, job: Job, inputs: Sequence[Resident | np.ndarray]) -> np.ndarray:
        """The output buffer, which is valid until the next call. Arrays are all `uint8`."""
        self._lanes.quiesce()
        lists = [self._needed(lane, job) for lane in range(len(job.lists))]
        announce_job(self._link, lists, dict(enumerate(inputs, FIRST_INPUT)))
        if self.on_job:
            self.on_job(lists)
        images, self._images = self._images, {}  # A failure leaves the units' state unknown.
        output = self._run_whole(job, lists, inputs)
        if output is None:
            output = self._run_in_portions(job, lists, inputs)
        self._images = images | dict.fromkeys(range(len(lists)), job.image)
        return output

    def _needed(self, lane: int, job: Job) -> CommandList:
        whole = job.lists[lane]
        if self._images.get(lane) is not job.image:
            return whole
        return CommandList(whole.words[job.setup :], whole.buffers[job.setup :], whole.most_clocks)

    def _run_whole(
        self, job: Job, lists: Sequence[CommandList], inputs: Sequence[Resident | np.ndarray]
    ) -> np.ndarray | None:
        scratch = self._memory.scratch
        output, free = scratch.start, scratch.start + aligned(job.output_bytes)
        addresses, writes = [], []
        for data in (job.image, Resident(output, job.output_bytes), *inputs):
            if isinstance(data, Resident):
                addresses.append(data.address)
            else:
                addresses.append(free)
                writes.append((free, data))
                free += aligned(data.size)
        bases = np.array([*addresses, 0], np.uint32)  # The last is for commands with no buffer.
        rings = []
        for commands in lists:
            words = commands.words.copy()
            words[:, ADDRESS_COLUMN] += bases[commands.buffers]
            rings.append((free, len(words)))
            writes.append((free, words.view(np.uint8).ravel()))
            free += words.nbytes
        if free > scratch.stop:
            return None
        self._ring(writes, rings, lists)
        with self.timing("unpack"):
            return self._link.read_memory(output, job.output_bytes)

    def _run_in_portions(
        self, job: Job, lists: Sequence[CommandList], inputs: Sequence[Resident | np.ndarray]
    ) -> np.ndarray:
        output = np.zeros(job.output_bytes, np.uint8)
        buffers = (job.image, output, *inputs)
        scratch = self._memory.scratch
        share = len(scratch) // len(lists) // ALIGNMENT * ALIGNMENT
        streams = (
            portions(commands, buffers, scratch[lane * share : (lane + 1) * share])
            for lane, commands in enumerate(lists)
        )
        for turn in zip_longest(*streams, fillvalue=Portion(scratch.start)):
            writes = [write for portion in turn for write in portion.writes()]
            self._ring(writes, [(each.list_address, len(each.commands)) for each in turn], lists)
            with self.timing("unpack"):
                for address, target in (read for portion in turn for read in portion.reads):
                    target[:] = self._link.read_memory(address, target.size)
        return output

    def _ring(
        self,
        writes: Sequence[tuple[int, np.ndarray]],
        rings: Sequence[tuple[int, int]],
        lists: Sequence[CommandList],
    ) -> None:
        with self.timing("send"):
            for address, data in writes:
                self._link.write_memory(address, data)
        with self.timing("wait"):
            self.counters += self._lanes.run(rings, max(each.most_clocks for each in lists))
