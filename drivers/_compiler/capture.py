"""A graph that is recorded once on stand-ins, and then run on any tensors without recording."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._runtime import (
    ADDRESS_COLUMN,
    IMAGE,
    MOST_BYTES,
    NO_ARRAY,
    Buffer,
    CommandList,
    Job,
    Memory,
    aligned,
)
from .costs import Machine
from .element_types import as_stored
from .indexing import Layout
from .plan import Captured, Plan, plan
from .tensor import Tensor
from .views import Strided
from .workspace import Workspace


class Capture(Workspace):
    """Its *ports* stand for the tensors of each run. Arrays become constants of the job."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.config)
        self._machine = machine
        self._constants: dict[Buffer, bytes] = {}
        self._aliases: dict[Buffer, Buffer] = {}

    def tensor(self, array: Any, *, may_stream: bool = False) -> Tensor:
        tensor = super().tensor(array, may_stream=may_stream)
        if not isinstance(array, Tensor):
            self._constants[tensor.claim.buffer] = as_stored("a tensor", array).tobytes()
        return tensor

    def read(self, tensor: Tensor) -> np.ndarray:
        raise ValueError("a captured graph has no values to read")

    def alias(self, port: Tensor, other: Tensor) -> None:
        """The two may share bytes, at offsets that differ from one run to the next."""
        self._aliases[port.claim.buffer] = other.claim.buffer

    def strided(
        self, base: Tensor, offset: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]
    ) -> Tensor:
        """Any view of `base`'s buffer."""
        strided = Strided(offset, Layout(np.dtype(dtype), tuple(shape), tuple(strides)))
        if strided.extent.stop > base.claim.buffer.size:
            raise ValueError("a view reaches past its tensor")
        return Tensor(base.claim, strided.changed(lambda x: x))

    def finish(self, ports: Sequence[Tensor], *, written: Sequence[Tensor]) -> Captured:
        """Each port is a whole buffer. Only those `written` are sure to get their values."""
        graph, binding = self._graph()
        numbers: dict[Buffer, int] = {}
        owners = [binding.buffers[view.buffer] for view in graph.views]
        views = tuple(
            view._replace(buffer=numbers.setdefault(self._aliases.get(own, own), len(numbers)))
            for view, own in zip(graph.views, owners, strict=True)
        )
        outputs = (self._aliases.get(each.claim.buffer, each.claim.buffer) for each in written)
        live = frozenset(numbers[buffer] for buffer in outputs if buffer in numbers)
        found = plan(graph._replace(views=views, live=live), self._machine)

        slots = {port.claim.buffer: number for number, port in enumerate(ports)}
        by_number, image = list(numbers), _Image(found.job.image)
        changed = set[int]().union(*(section.written for section in found.sections))
        places: dict[int, tuple[int, int]] = {}  # By array: its slot, and its offset there.
        sizes: dict[int, int] = {}  # Of the temporary buffers.
        for array, view in enumerate(found.views):
            own = owners[array] if array < len(owners) else None
            if own and view.buffer != views[array].buffer:  # It shares an equal call's result.
                own = by_number[view.buffer]
            offset = binding.offsets[array] if own else 0
            if own in slots:
                places[array] = slots[own], offset
            elif own in self._constants:
                if view.buffer in changed:
                    raise ValueError("a captured graph cannot assign to a tensor made of an array")
                places[array] = IMAGE, image.add(self._constants[own]) + offset
            elif progression := found.progressions.get(array):
                values = progression.start + progression.step * np.arange(view.layout.shape[0])
                places[array] = IMAGE, image.add(values.astype(np.int32).tobytes())
            else:
                places[array] = len(ports), offset
                sizes[view.buffer] = own.size if own else view.layout.nbytes
        starts, scratch_bytes = _scratch_layout(found, sizes)
        if scratch_bytes > MOST_BYTES:
            raise ValueError(
                f"a graph's temporaries take {scratch_bytes / 2**30:,.1f} GB, and the limit is"
                f" {MOST_BYTES >> 30}; use smaller batches"
            )
        for array, (slot, offset) in places.items():
            places[array] = slot, offset + starts.get(found.views[array].buffer, 0)
        table = np.array([*places.values(), (IMAGE, 0), (NO_ARRAY, 0)], np.int64)
        lists = tuple(_rebased(commands, table) for commands in found.job.lists)
        return Captured(found, Job(lists, image.joined()), scratch_bytes, binding.labels)


class _Image:
    """A job's steps, and then each distinct constant."""

    def __init__(self, steps: np.ndarray) -> None:
        self._data = bytearray(steps.tobytes())
        self._starts: dict[bytes, int] = {}

    def add(self, constant: bytes) -> int:
        if constant not in self._starts:
            self._starts[constant] = start = aligned(len(self._data))
            self._data = self._data.ljust(start, b"\0") + constant
        return self._starts[constant]

    def joined(self) -> np.ndarray:
        return np.frombuffer(self._data.ljust(aligned(len(self._data)), b"\0"), np.uint8)


def _scratch_layout(found: Plan, sizes: dict[int, int]) -> tuple[dict[int, int], int]:
    """Each temporary buffer has its bytes from its first use to its last."""
    last_uses = defaultdict[int, list[int]](list)
    ends = {n: end for end, section in enumerate(found.sections) for n in section.buffers}
    for number in sizes.keys() & ends.keys():
        last_uses[ends[number]].append(number)
    memory, buffers, starts, top = Memory(range(1 << 48)), {}, {}, 0
    for position, section in enumerate(found.sections):
        for number in sorted(n for n in section.buffers if n in sizes and n not in starts):
            memory.place(
                buffer := buffers.setdefault(number, Buffer(sizes[number], may_stream=False))
            )
            starts[number] = (buffer.address or 0) - memory.staging.stop
            top = max(top, starts[number] + aligned(buffer.size))
        for number in last_uses[position]:
            buffers.pop(number).release()
    return starts, top


def _rebased(commands: CommandList, table: np.ndarray) -> CommandList:
    slots, offsets = table[commands.arrays].T
    words = commands.words.copy()
    words[:, ADDRESS_COLUMN] += offsets.astype(np.uint32)
    return CommandList(words, slots.astype(np.int32), commands.most_clocks)
