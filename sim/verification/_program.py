"""A command list with its buffers, built from the ISA alone so that it owes the driver nothing."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...drivers import DeviceError, Link
from ...drivers._runtime import as_bytes, pack, unpack
from ...rtl import Config, _isa
from ...rtl._config import beat_words
from ...rtl._isa import Fault, Opcode
from ...rtl._register_map import LANE_BYTES, Control, Counter, Register, Status

MEMORY_BYTES = 2**32 - 2**24  # Every address bit is in use, and some addresses answer DECERR.
_LAYOUTS = {Opcode.RANGE: _isa.Range, Opcode.EXEC: _isa.Exec}

Fields = dict[str, Any]


class Result(NamedTuple):
    registers: dict[str, int]  # With the counters, by name.
    memory: np.ndarray


@dataclass(frozen=True, eq=False)
class Program:
    """`image` goes to `base`. It has the list and every buffer, with guard bytes around each."""

    base: int
    image: np.ndarray
    commands: list[Fields]
    list_address: int
    most_clocks: int
    fault: Fault = Fault.NONE  # What the list must end with,
    index: int = 0  # and at which command.

    def ring(self, link: Link, lane: int = 0) -> None:
        link.write_memory(self.base, self.image)
        link.write_register(lane * LANE_BYTES + Register.LIST_ADDRESS, self.list_address)
        link.write_register(lane * LANE_BYTES + Register.LIST_LENGTH, len(self.commands))
        link.write_register(lane * LANE_BYTES + Register.CONTROL, pack(Control, {"ring": 1}))

    def run(self, link: Link, lane: int = 0) -> Result:
        """Raises `DeviceError` if the list ends wrongly, or changes a guard byte."""
        self.ring(link, lane)
        link.wait(self.most_clocks)
        return self.result(link, lane)

    def result(self, link: Link, lane: int = 0) -> Result:
        def read(address: int) -> int:
            return link.read_register(lane * LANE_BYTES + address)

        registers = {each.name: read(each) for each in Register}
        registers |= {each.name: read(each) | read(each + 4) << 32 for each in Counter}
        ending = unpack(Status, registers["STATUS"]) | {"command": registers["COMMAND"]}
        wanted = {"busy": 0, "fault": self.fault.value, "command": self.index}
        if ending != wanted:
            command = self.commands[self.index] if self.fault else "a valid list"
            raise DeviceError(f"the lane shows {ending}, not {wanted}, for {command}")
        memory = link.read_memory(self.base, self.image.size).copy()
        strays = memory != self.image
        for _, start, stop in self._drains():
            strays[start:stop] = False
        if strays.any():
            raise DeviceError(f"the guard byte at 0x{self.base + strays.argmax():X} has changed")
        return Result(registers, memory)

    def origin(self, offset: int) -> str:
        """Where the word at `offset` in the image was drained from."""
        index, start = next(
            (n, start) for n, start, stop in self._drains() if start <= offset < stop
        )
        drain = self.commands[index]
        unit, word = divmod((offset - start) // 8, drain["chunk"])
        return (
            f"word {drain['offset'] + word} of bank {drain['bank']} in unit"
            f" {drain['first_unit'] + unit}, as command {index} drains it,"
        )

    def _drains(self) -> list[tuple[int, int, int]]:
        """Each DRAIN's index, and its range in the image."""
        return [
            (index, start := command["address"] - self.base, start + 8 * command["words"])
            for index, command in enumerate(self.commands[: self.index + 1])
            if command["opcode"] == Opcode.DRAIN
        ]


class Builder:
    def __init__(self, config: Config, rng: np.random.Generator) -> None:
        self.config = config
        self.rng = rng
        self.commands: list[Fields] = []
        # Images often cross a power of two, to make addresses carry, and share few host pages.
        boundary = int(rng.choice([0, 0xA000_0000, 0x5540_0000])) + 2 ** int(
            rng.choice([15, 20, 24, 29])
        )
        self._base = boundary - 32 * int(rng.integers(512))
        self._image = bytearray()
        self._clocks = 0

    def place(self, data: np.ndarray, alignment: int = 0) -> int:
        """Put `data` in the image after a guard, and return its address."""
        alignment = alignment or 8 * beat_words(self.config)
        self._guard(alignment * int(self.rng.integers(1, 9)) + -len(self._image) % alignment)
        self._image += data.tobytes()
        return self._base + len(self._image) - data.nbytes

    def transfer(self, opcode: Opcode, words: np.ndarray, **fields: int) -> int:
        """For a DRAIN, `words` is what memory holds before it. Returns their image offset."""
        address = self.place(words)
        defaults = {"bank": 0, "first_unit": 0, "span": 1, "offset": 0, "chunk": words.size}
        self.append({"opcode": opcode, "address": address, "words": words.size} | defaults | fields)
        self._clocks += 8 * words.size
        return address - self._base

    def drain(self, words: int, **fields: int) -> int:
        stale = self.rng.integers(2**64, size=words, dtype=np.uint64)
        return self.transfer(Opcode.DRAIN, stale, **fields)

    def configure(self, steps: list[Fields], first_step: int = 0) -> None:
        """Give every unit `steps`, which has an entry for each column of each step."""
        offset = first_step * _isa.COLUMNS * _isa.STEP_WORDS
        self.transfer(Opcode.CONF, encode_steps(steps), offset=offset, span=self.config.units)

    def execute(self, bounds: tuple[int, ...], trips: tuple[int, ...], **fields: int) -> None:
        parts = dict(zip(("prologue", "body", "epilogue", "end"), bounds, strict=True))
        defaults = {"opcode": Opcode.EXEC, "bank": 0, "units": self.config.units, "trips": trips}
        self.append(defaults | parts | fields)
        self._clocks += _isa.COLUMNS * (bounds[-1] - bounds[0]) * int(np.prod(trips))

    def repeat(self, count: int) -> None:
        """Do the last transfer `count` more times."""
        for command in [self.commands[-1]] * count:
            self.append(command)
            self._clocks += 8 * command["words"]

    def append(self, command: Fields) -> None:
        self.commands.append(command)
        self._clocks += 2000

    def build(self, fault: Fault = Fault.NONE, index: int | None = None) -> Program:
        encoded = (pack(_LAYOUTS.get(c["opcode"], _isa.Transfer), c) for c in self.commands)
        address = self.place(as_bytes(encoded, _isa.COMMAND_BYTES), _isa.COMMAND_BYTES)
        self._guard(_isa.COMMAND_BYTES)
        return Program(
            base=self._base,
            image=np.frombuffer(self._image, np.uint8),
            commands=self.commands,
            list_address=address,
            most_clocks=self._clocks + 2000,
            fault=fault,
            index=len(self.commands) if index is None else index,
        )

    def _guard(self, size: int) -> None:
        self._image += self.rng.bytes(size)


def encode_steps(steps: list[Fields]) -> np.ndarray:
    """`uint64`, as CONF takes them."""
    return as_bytes((pack(_isa.Step, step) for step in steps), 8 * _isa.STEP_WORDS).view(np.uint64)
