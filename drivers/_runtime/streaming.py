"""Cuts a command list into portions whose data fit a small device memory.

The LMMs, programs and pointers keep their state between rings, so a cut changes no result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...rtl import _isa
from ...rtl._isa import COMMAND_BYTES, Opcode
from .._host import DeviceError
from .commands import NO_BUFFER, CommandList
from .encoding import as_bytes, pack, unpack
from .memory import ALIGNMENT, Resident, aligned

_LEAST_BYTES = 1024


@dataclass
class Portion:
    """One ring. Its data end at `list_address`, where its commands start."""

    list_address: int
    commands: list[int] = field(default_factory=list)
    loads: list[tuple[int, np.ndarray]] = field(default_factory=list)
    reads: list[tuple[int, np.ndarray]] = field(default_factory=list)

    @property
    def list_bytes(self) -> int:
        return len(self.commands) * COMMAND_BYTES

    def writes(self) -> list[tuple[int, np.ndarray]]:
        return [*self.loads, (self.list_address, as_bytes(self.commands, COMMAND_BYTES))]

    def add_transfer(self, fields: dict[str, int], data: np.ndarray) -> None:
        moves = self.reads if fields["opcode"] == Opcode.DRAIN else self.loads
        moves.append((self.list_address, data))
        self.commands.append(pack(_isa.Transfer, fields | {"address": self.list_address}))
        self.list_address += aligned(data.size)


def portions(
    commands: CommandList, buffers: Sequence[Resident | np.ndarray], space: range
) -> Iterator[Portion]:
    if len(space) < _LEAST_BYTES:
        raise DeviceError(f"a lane needs {_LEAST_BYTES} bytes of device memory, not {len(space)}")
    portion = Portion(space.start)
    for words, index in zip(commands.words, commands.buffers, strict=True):
        command = int.from_bytes(words.tobytes(), "little")
        fields = unpack(_isa.Transfer, command)
        buffer = None if index == NO_BUFFER else buffers[index]
        if isinstance(buffer, np.ndarray):
            most_words = (len(space) - COMMAND_BYTES) // ALIGNMENT * ALIGNMENT // 8
            for piece in _pieces(fields, most_words):
                data = buffer[piece["address"] :][: piece["words"] * 8]
                if not _has_room(portion, aligned(data.size), space):
                    yield portion
                    portion = Portion(space.start)
                portion.add_transfer(piece, data)
            continue
        if buffer is not None:
            command = pack(_isa.Transfer, fields | {"address": buffer.address + fields["address"]})
        if not _has_room(portion, 0, space):
            yield portion
            portion = Portion(space.start)
        portion.commands.append(command)
    yield portion


def _has_room(portion: Portion, data_bytes: int, space: range) -> bool:
    return portion.list_address + data_bytes + portion.list_bytes + COMMAND_BYTES <= space.stop


def _pieces(transfer: dict[str, int], most_words: int) -> Iterator[dict[str, int]]:
    """Transfers that together do the same: of whole chunks, or else of parts of one."""
    done, chunk = 0, transfer["chunk"]
    while done < transfer["words"]:
        chunks, inside = divmod(done, chunk)
        if chunk <= most_words:
            words = min(most_words // chunk * chunk, transfer["words"] - done)
        else:
            words = min(most_words, chunk - inside)
        yield transfer | {
            "address": transfer["address"] + done * 8,
            "words": words,
            "first_unit": transfer["first_unit"] + chunks * transfer["span"],
            "offset": transfer["offset"] + inside,
            "chunk": min(chunk, words),
        }
        done += words
