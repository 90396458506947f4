"""Command lists, built before their buffers have addresses."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...rtl import _isa
from ...rtl._isa import Opcode
from .encoding import as_bytes, pack

NO_BUFFER = -1
ADDRESS_COLUMN = _isa.Transfer.as_shape()["address"].offset // 32
_PATIENCE = 4096  # Clocks that any memory may add to one command.
_remembered = functools.lru_cache(maxsize=4096)  # Tiles repeat most of their commands.


class Move(NamedTuple):
    """A transfer between the units and a buffer, in words. `Transfer` explains the fields."""

    opcode: Opcode
    buffer: int
    start: int
    words: int
    offset: int
    chunk: int
    span: int = 1
    first_unit: int = 0

    def split(self, chunks: int) -> tuple["Move", "Move"]:
        """Its first `chunks` chunks, and the rest."""
        words = chunks * self.chunk
        rest = self._replace(
            start=self.start + words,
            words=self.words - words,
            first_unit=self.first_unit + chunks * self.span,
        )
        return self._replace(words=words), rest

    @_remembered
    def encode(self, bank: int) -> int:
        fields = {
            "opcode": self.opcode,
            "bank": bank,
            "first_unit": self.first_unit,
            "span": self.span,
            "address": self.start * 8,
            "words": self.words,
            "offset": self.offset,
            "chunk": self.chunk,
        }
        return pack(_isa.Transfer, fields)


class Walk(NamedTuple):
    """A pointer's first address, and its stride in each loop from the innermost out."""

    base: int
    strides: tuple[int, int, int] = (0, 0, 0)


class Bounds(NamedTuple):
    """The first step of each part of a pass, and the step after it."""

    prologue: int
    body: int
    epilogue: int
    end: int


class Run(NamedTuple):
    """A RANGE and its EXEC."""

    bounds: Bounds
    trips: tuple[int, int, int]
    walks: tuple[Walk, ...]
    units: int

    @property
    def slots(self) -> int:
        prologue, body, epilogue, end = self.bounds
        steps = end - prologue + (epilogue - body) * (self.trips[0] - 1)
        return _isa.COLUMNS * steps * self.trips[1] * self.trips[2]

    @_remembered
    def encode_range(self) -> int:
        pointers = []
        for base, strides in self.walks:
            increments, travelled = [], 0
            for stride, trips in zip(strides, self.trips, strict=True):
                increments.append((stride - travelled) % 2**_isa.ADDRESS_BITS)
                travelled += stride * (trips - 1)
            pointers.append({"base": base, "increments": increments})
        return pack(_isa.Range, {"opcode": Opcode.RANGE, "pointers": pointers})

    @_remembered
    def encode_exec(self, bank: int) -> int:
        fields = {"opcode": Opcode.EXEC, "bank": bank, "units": self.units, "trips": self.trips}
        return pack(_isa.Exec, fields | self.bounds._asdict())


class Stage(NamedTuple):
    """What one bank does between two turns of the DMA."""

    loads: Sequence[Move]
    runs: Sequence[Run]
    drains: Sequence[Move]
    preparations: Sequence[Run] = ()  # They run first, unless the first load was in place.


@dataclass(frozen=True)
class CommandList:
    """One lane's commands. A transfer's address is relative to its entry in `buffers`."""

    words: np.ndarray  # uint32[commands, 8]
    buffers: np.ndarray  # int8[commands]
    most_clocks: int  # For the time-out.


class ListBuilder:
    """Appends commands, leaving out a RANGE that is already set."""

    def __init__(self) -> None:
        self._commands: list[int] = []
        self._buffers: list[int] = []
        self._clocks = 0
        self._range = 0

    def move(self, move: Move, bank: int = 0) -> None:
        self._append(move.encode(bank), move.buffer, 16 * move.words)

    def run(self, run: Run, bank: int = 0) -> None:
        if (encoded := run.encode_range()) != self._range:
            self._append(encoded, NO_BUFFER, 0)
            self._range = encoded
        self._append(run.encode_exec(bank), NO_BUFFER, run.slots)

    def build(self) -> CommandList:
        words = as_bytes(self._commands, _isa.COMMAND_BYTES).view(np.uint32)
        return CommandList(words.reshape(-1, 8), np.array(self._buffers, np.int8), self._clocks)

    def _append(self, command: int, buffer: int, clocks: int) -> None:
        self._commands.append(command)
        self._buffers.append(buffer)
        self._clocks += clocks + _PATIENCE
