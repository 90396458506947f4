"""Valid LOADs and DRAINs of every kind, and the buffers that they share."""

import math
import random
from typing import NamedTuple

import numpy as np

from ...rtl import Config, _isa
from ...rtl._config import bank_words
from ...rtl._isa import BASES, Basing, Element, Opcode
from . import _operands
from ._program import Builder, dimension
from ._runs import ELEMENT_BYTES, STRIDE_BITS, Fields, runs_of, signed
from ._softfloat import Bits

ADDRESSES = 2**_isa.ADDRESS_BITS
WINDOW = 96  # Words. Most accesses fall in one window, so that they meet and are drained.
BASE_GROUP = 8  # Registers that a RANGE sets together.
# `fill` sets these, and later programs use them without a RANGE of their own.
RESTING_BASES = {96 + n: 0x9E3779B9 * (n + 1) % 2**32 for n in range(BASE_GROUP)}

_STEPS = 2 ** _isa.Dimension.as_shape()["step"].width
_MOST_COUNT = 2 ** _isa.Dimension.as_shape()["count"].width - 1
_MOST_GATHERED = 72  # Runs.


class _Buffer(NamedTuple):
    address: int
    size: int
    owner: int | None  # The only lane that may use it before the next SYNC.


class RandomTransfers(Builder):
    """Draws transfers one at a time. `real` operands, if any, are mixed into their data."""

    def __init__(
        self, config: Config, rng: np.random.Generator, real: Bits | None = None, lane: int = 0
    ) -> None:
        super().__init__(config, rng, lane)
        self.draw = draw = random.Random(
            int(rng.integers(2**63))
        )  # Far quicker for single numbers.
        self.bank_words = bank_words(config)
        self.window = draw.choice(
            [self.bank_words - WINDOW // 2, *draw.sample(range(ADDRESSES), 5)]
        )
        self.has_resting_bases = False  # Whether `fill` has run.
        self.most_elements = 6000  # In one transfer.
        self._real = real
        self._buffers: list[_Buffer] = []

    def elements(self, count: int) -> Bits:
        return _operands.words(self.rng, -(-count // 2), self._real).view(np.uint32)[:count]

    def alias(self, address: int, shared: bool = False, limit: int = ADDRESSES) -> int:
        """Any of the numbers under `limit` that mean the same `address` in a bank."""
        size = self.bank_words * (2 if shared else 1)
        return (address + self.draw.randrange(0, limit, size)) % limit

    def synchronise(self) -> None:
        super().synchronise()
        self._buffers = [each._replace(owner=None) for each in self._buffers]

    def add_transfer(self, opcode: Opcode, **given: int) -> None:
        """A LOAD or a DRAIN, after a RANGE if it needs one. `given` fields are not drawn."""
        draw = self.draw
        fields = self._kind(opcode) | given
        size = self._size(fields["element"])
        room = 2 * (self.config.units - fields["span"]) + 1  # The highest cell that fits.
        dimensions, room = self._dimensions(fields, size, room)
        start = self.window * (2 if fields["shared"] else 1) + draw.randrange(WINDOW // 2)
        fields |= {
            "cell": draw.choice([0, room, draw.randint(0, room)]),
            "offset": self.alias(start, bool(fields["shared"])),
        }

        plain = fields | {"address": 0, "basing": Basing.NONE, "dimensions": dimensions}
        starts = [signed(run.address, 32) for run in runs_of(plain, {})]
        if len(starts) > _MOST_GATHERED and fields["basing"] == Basing.BY_RUN:
            fields["basing"] = Basing.FIXED
        address, bases = self._memory_for(opcode, starts, size, fields["element"]), {}
        if fields["basing"] == Basing.FIXED:
            fields["base"], bases = self._fixed_base()
            address -= bases[fields["base"]]
        elif fields["basing"] == Basing.BY_RUN:
            targets = [address + start for start in draw.sample(starts, len(starts))]
            # The registers make up for any address and strides, so all their bits can be tried.
            address = draw.randrange(2**32)
            for each in dimensions:
                each["stride"] = draw.choice([each["stride"], draw.randrange(2**STRIDE_BITS)])
            runs = zip(targets, runs_of(plain | {"address": address}, {}), strict=True)
            fields["base"], bases = self._add_bases([to - run.address for to, run in runs])
        self.transfer(opcode, address % 2**32, size, *dimensions, bases=bases, **fields)

    def relayed(self, data: np.ndarray) -> int:
        """The address of `data`, which sometimes only a DRAIN just before puts there."""
        address = self.place(data)
        if self.draw.random() < 0.8 or data.nbytes > 4 * self.bank_words:
            return address
        place: Fields = {"bank": self.draw.randrange(2), "offset": self.draw.randrange(ADDRESSES)}
        self.transfer(Opcode.LOAD, address, data.nbytes, **place)
        self.transfer(Opcode.DRAIN, address := self.stale(data.nbytes), data.nbytes, **place)
        return address

    def _kind(self, opcode: Opcode) -> Fields:
        draw, loads, units = self.draw, opcode == Opcode.LOAD, self.config.units
        elements = [*Element, Element.WORD, Element.WORD, Element.WORD]
        shared = int(draw.random() < 0.35)
        return {
            "bank": draw.randrange(2),
            "shared": shared,
            "element": draw.choice([each for each in elements if loads or each != Element.ZERO]),
            "basing": draw.choice([*Basing, Basing.NONE]),
            "base": draw.randrange(BASES),
            "span": draw.choice([1, 2, units, draw.randint(1, units)]) if shared and loads else 1,
        }

    def _size(self, element: int) -> int:
        draw, width = self.draw, ELEMENT_BYTES[element]
        longest = min(5 * self.bank_words // 2, self.most_elements)
        most = longest if draw.random() < 0.03 else draw.choice([2, 9, 40, 48])
        size = width * draw.choice([draw.randint(1, most), 8 * draw.randint(1, most // 8 + 1)])
        return size - (draw.choice([0, 0, 0, 1, 2, 3]) if width == 4 else 0)

    def _dimensions(self, fields: Fields, size: int, room: int) -> tuple[list[Fields], int]:
        """Takes the cells that they may add, and returns those that are left."""
        draw, dimensions = self.draw, []
        elements = -(-size // ELEMENT_BYTES[fields["element"]])
        extent, runs = size, 1
        for _ in range(_isa.DIMENSIONS):
            across = draw.random() < 0.45
            count = draw.choice([1, 1, 2, 3, 5]) if draw.random() < 0.98 else _MOST_COUNT
            if across:
                step = draw.choice([0, 1, 1, 1, 2, 2, 2 * fields["span"], draw.randint(0, room)])
                count = min(draw.choice([count, room + 1]), room // step + 1) if step else count
            else:
                near = draw.choice([elements, elements, 1, 0, -elements, draw.randint(-9, 9)])
                step = self.alias(near, bool(fields["shared"]), _STEPS)
            count = max(1, min(count, self.most_elements // (runs * max(elements, 4))))
            gap = draw.choice([0, 0, -extent % 32, draw.randint(1, 40)])
            stride = draw.choice([extent + gap] * 6 + [0, draw.randint(0, extent)])
            if count == 1:  # Nothing may depend on them.
                stride, step = draw.randrange(2**STRIDE_BITS), draw.randrange(_STEPS)
            elif count <= 3 and extent < 4096 and draw.random() < 0.05:
                stride += 4096
            dimensions.append(
                dimension(count, draw.choice([1, 1, -1]) * stride, step, across=across)
            )
            extent, runs = extent + (count - 1) * stride, runs * count
            room -= (count - 1) * step if across else 0
        draw.shuffle(dimensions)
        return dimensions, room

    def _memory_for(self, opcode: Opcode, starts: list[int], size: int, element: int) -> int:
        """An address from which runs at `starts` fall in a new buffer, or one already in use."""
        draw, extent = self.draw, max(starts) - min(starts) + size
        if element == Element.ZERO:
            return draw.choice([2**32 - 8, draw.randrange(2**32)])  # It must not be read.
        usable = [
            number
            for number, each in enumerate(self._buffers)
            if each.size >= extent and each.owner in (None, self.lane)
        ]
        if usable and draw.random() < 0.6:
            number = draw.choice([usable[-1], draw.choice(usable)])
            buffer = self._buffers[number] = self._buffers[number]._replace(owner=self.lane)
            slack = buffer.size - extent
            return buffer.address + draw.choice([0, slack, draw.randint(0, slack)]) - min(starts)
        alignment = draw.choice([1, 1, 4, 32])
        if opcode == Opcode.DRAIN:
            address = self.stale(extent, alignment)
        else:
            address = self.place(self.elements(math.ceil(extent / 4)), alignment)
        self._buffers.append(_Buffer(address, extent, self.lane))
        return address - min(starts)

    def _fixed_base(self) -> tuple[int, dict[int, int]]:
        if self.has_resting_bases and self.draw.random() < 0.5:
            base = self.draw.choice(list(RESTING_BASES))
            return base, {base: RESTING_BASES[base]}
        return self._add_bases([self.draw.randrange(2**32)])

    def _add_bases(self, values: list[int]) -> tuple[int, dict[int, int]]:
        """Sets registers in a row, which may wrap. Returns the first, and all by number."""
        draw, free = self.draw, max(RESTING_BASES) + 1
        spare = BASES - BASE_GROUP - len(values)
        first = draw.choice([BASES - len(values) // 2, free + draw.randint(0, spare)])
        bases = {(first + n) % BASES: value % 2**32 for n, value in enumerate(values)}
        stop = first + len(values)
        for low, high in ((first, min(stop, BASES)), (max(first, BASES) - BASES, stop - BASES)):
            if low < high:
                numbers = range(low - low % BASE_GROUP, high + -high % BASE_GROUP)
                data = np.array([bases.get(n, draw.randrange(2**32)) for n in numbers], np.uint32)
                self.transfer(Opcode.RANGE, self.relayed(data), data.nbytes, offset=numbers.start)
        return first % BASES, bases
