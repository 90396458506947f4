"""Cuts a command list into portions, for arrays that are on the host.

Each portion carries its transfers' bytes through the staging area. The LMMs, the program and the
base registers keep their state between rings, so a cut changes no result.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...rtl import _isa
from ...rtl._isa import COMMAND_BYTES, Basing, Element, Opcode
from .._host import DeviceError
from .commands import ELEMENT_BYTES, NO_ARRAY, CommandList, Move
from .encoding import as_bytes, unpack
from .memory import ALIGNMENT, Region, aligned

_LEAST_BYTES = 1024


@dataclass(frozen=True)
class HostRuns:
    """A transfer's runs in an array on the host."""

    host: np.ndarray
    starts: np.ndarray
    size: int

    @property
    def nbytes(self) -> int:
        return self.starts.size * self.size

    def read(self) -> np.ndarray:
        return self._windows()[self.starts].ravel()

    def write(self, data: np.ndarray) -> None:
        self._windows()[self.starts] = data.reshape(-1, self.size)

    def _windows(self) -> np.ndarray:
        shape = self.host.size - self.size + 1, self.size
        return np.ndarray(shape, np.uint8, self.host, strides=(1, 1))


@dataclass
class Portion:
    """One ring. Its data end at `list_address`, where its commands start."""

    list_address: int
    commands: list[int] = field(default_factory=list)
    loads: list[tuple[int, np.ndarray]] = field(default_factory=list)
    drains: list[tuple[int, HostRuns]] = field(default_factory=list)

    def writes(self) -> list[tuple[int, np.ndarray]]:
        return [*self.loads, (self.list_address, as_bytes(self.commands, COMMAND_BYTES))]

    def has_room(self, size: int, space: range) -> bool:
        commands = (len(self.commands) + 1) * COMMAND_BYTES
        return self.list_address + aligned(size) + commands <= space.stop

    def changes(self, host: np.ndarray | None) -> bool:
        return any(runs.host is host for _, runs in self.drains)


class Streamer:
    """One lane's portions. Each must have run, and its drains be home, before the next is made."""

    def __init__(
        self, regions: Sequence[Region], space: range, read: Callable[[int, int], np.ndarray]
    ) -> None:
        if len(space) < _LEAST_BYTES:
            raise DeviceError(
                f"a lane needs {_LEAST_BYTES} bytes of device memory to stream, not {len(space)}"
            )
        self._regions = regions
        self._space = space
        self._read = read
        self._portion = Portion(space.start)
        self._range: Move | None = None  # The last one, which fills the registers from the first.

    def portions(self, commands: CommandList) -> Iterator[Portion]:
        for command, array in zip(commands.commands(), commands.arrays.tolist(), strict=True):
            if array == NO_ARRAY:
                yield from self._append(command)
                continue
            move, bank = Move.decode(command, array), unpack(_isa.Transfer, command)["bank"]
            region = self._regions[array]
            move = move._replace(address=(move.address + region.address) % 2**32)
            if move.opcode == Opcode.RANGE:
                self._range = move
            if region.host is None or move.element == Element.ZERO:
                yield from self._append(move.encode(bank))
            else:
                yield from self._stream(move, bank, region.host)
        yield from self._cut()

    def _cut(self) -> Iterator[Portion]:
        if self._portion.commands:
            yield self._portion
            self._portion = Portion(self._space.start)

    def _append(self, command: int) -> Iterator[Portion]:
        if not self._portion.has_room(0, self._space):
            yield from self._cut()
        self._portion.commands.append(command)

    def _stream(self, move: Move, bank: int, host: np.ndarray) -> Iterator[Portion]:
        is_drain, is_based = move.opcode == Opcode.DRAIN, move.basing != Basing.NONE
        if is_based or (not is_drain and self._portion.changes(host)):
            yield from self._cut()
        bases = self._bases() if is_based else None
        for piece in _pieces(move, (len(self._space) - COMMAND_BYTES) // ALIGNMENT * ALIGNMENT):
            staged, starts = _densely(piece, bases)
            runs = HostRuns(host, starts, piece.size)
            if not self._portion.has_room(runs.nbytes, self._space):
                yield from self._cut()
            portion = self._portion
            if is_drain:
                portion.drains.append((portion.list_address, runs))
            else:
                portion.loads.append((portion.list_address, runs.read()))
            portion.commands.append(staged._replace(address=portion.list_address).encode(bank))
            portion.list_address += aligned(runs.nbytes)

    def _bases(self) -> np.ndarray:
        assert self._range
        address, size = self._range.address, self._range.size
        host = self._regions[self._range.array].host
        data = self._read(address, size) if host is None else host[address : address + size]
        return data.view(np.int32).astype(np.int64)


def _densely(move: Move, bases: np.ndarray | None) -> tuple[Move, np.ndarray]:
    """The same move on runs that lie end to end, and where each of those runs really starts."""
    starts, repeats = np.array([move.address]), []
    for repeat in move.repeats:
        if repeat.stride or bases is not None:  # A copy for other cells crosses the link once.
            dense = starts.size * move.size
            starts = np.add.outer(np.arange(repeat.times) * repeat.stride, starts).ravel()
            repeat = repeat._replace(stride=dense)
        repeats.append(repeat)
    if bases is not None:
        starts += bases[move.base :][: starts.size if move.basing == Basing.BY_RUN else 1]
    return move._replace(repeats=tuple(repeats), basing=Basing.NONE, base=0), starts


def _pieces(move: Move, most: int) -> Iterator[Move]:
    """Moves of at most `most` bytes that together do the same."""
    if move.runs * move.size <= most:
        yield move
        return
    if move.repeats:
        halves = move.split(move.repeats[-1].times // 2)
    elif move.opcode == Opcode.CONF:  # Its offset counts steps.
        first, rest = move.split_run(most // 4)
        halves = first, rest._replace(offset=move.offset + most // _isa.STEP_BYTES)
    else:
        halves = move.split_run(most // ELEMENT_BYTES[move.element])
    for half in halves:
        yield from _pieces(half, most)
