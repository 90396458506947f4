"""Rows as tiles of the lane, and a segment's job over them."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...rtl._config import Config, beat_words
from ...rtl._isa import COLUMNS, Opcode
from .._runtime import FIRST_INPUT, IMAGE, OUTPUT, Job, Move, Run, Stage
from .nodes import Array
from .segments import WALKS, Segment

THREADS = 2 * COLUMNS  # Rows that a unit works on at once.


class Tiles(NamedTuple):
    """A buffer is `[tile][chunk][unit][trip][column][half]`. Next rows are in next units."""

    number: int
    units: int
    length: int
    trips: int  # In each chunk of a row but the last.

    @property
    def chunks(self) -> int:
        return -(-self.length // self.trips)

    def shape(self, array: Array) -> tuple[int, int]:
        return (self.chunks, self.trips) if array.width else (1, 1)

    def words(self, array: Array) -> int:
        chunks, trips = self.shape(array)
        return self.number * chunks * self.units * trips * COLUMNS

    def pack(self, rows: np.ndarray, array: Array) -> np.ndarray:
        """`uint8` from `uint32[rows, length or 1]`."""
        chunks, trips = self.shape(array)
        padded = np.zeros((self.number * THREADS * self.units, chunks * trips), np.uint32)
        padded[: len(rows), : rows.shape[1]] = rows
        tiles = padded.reshape(self.number, THREADS, self.units, chunks, trips)
        return tiles.transpose(0, 3, 2, 4, 1).ravel().view(np.uint8)

    def unpack(self, buffer: np.ndarray, array: Array, rows: int) -> np.ndarray:
        chunks, trips = self.shape(array)
        tiles = buffer.view(np.uint32).reshape(self.number, chunks, self.units, trips, THREADS)
        padded = tiles.transpose(0, 4, 2, 1, 3).reshape(-1, chunks * trips)
        return padded[:rows, : self.length].copy()

    def pack_common(self, values: np.ndarray, array: Array) -> np.ndarray:
        """Each value fills a word, so that both halves of the PE read it."""
        size = self.chunks * self.trips if array.width else len(values)
        words = np.zeros((size + -size % COLUMNS, 2), np.uint32)
        words[: len(values)] = values[:, None]
        return words.view(np.uint8).ravel()


@functools.lru_cache(maxsize=256)
def segment_job(segment: Segment, tiles: Tiles, tables: tuple[int, ...], config: Config) -> Job:
    """Its inputs are the segment's loads, and its output their drains, end to end.

    `tables` has the words of each load that is a table, and 0 for the others. A row's chunks take
    the banks in turn, and its recurrences stay in their registers from one to the next.
    """
    starts = np.cumsum([0, *map(tiles.words, segment.drains)]).tolist()

    def move(opcode: Opcode, buffer: int, start: int, array: Array, tile: int, chunk: int) -> Move:
        chunks, trips = tiles.shape(array)
        words, offset = trips * COLUMNS, segment.program.places[array.name].offset
        start += (tile * chunks + chunk % chunks) * tiles.units * words
        return Move(opcode, buffer, start, words * tiles.units, offset, words)

    def loads(tile: int, chunk: int) -> Iterator[Move]:
        for buffer, (array, table) in enumerate(
            zip(segment.loads, tables, strict=True), FIRST_INPUT
        ):
            at = segment.program.places[array.name]
            if at.by_column:
                yield move(Opcode.LOAD, buffer, 0, array, tile, chunk)
            else:
                start, words = (0, table) if table else (chunk * tiles.trips, tiles.trips)
                words += -words % beat_words(config)
                yield Move(Opcode.LOAD, buffer, start, words, at.offset, words, tiles.units)

    def stage(tile: int, chunk: int) -> Stage:
        is_first, is_last = chunk == 0, chunk == tiles.chunks - 1
        trips = min(tiles.trips, tiles.length - chunk * tiles.trips)
        runs = []
        for bounds in segment.program.bounds:
            bounds = bounds if is_first else bounds._replace(prologue=bounds.body)
            bounds = bounds if is_last else bounds._replace(end=bounds.epilogue)
            runs.append(Run(bounds, (trips, 1, 1), WALKS, tiles.units))
        drains = [
            move(Opcode.DRAIN, OUTPUT, start, array, tile, chunk)
            for array, start in zip(segment.drains, starts, strict=False)
            if array.width or (is_first if array in segment.early else is_last)
        ]
        return Stage(list(loads(tile, chunk)), runs, drains)

    return Job.of(
        [[stage(tile, chunk) for chunk in range(tiles.chunks)] for tile in range(tiles.number)],
        segment.program.setup(IMAGE, config.units),
        segment.program.image,
        config,
        output_bytes=8 * starts[-1],
        keep_bank=False,
    )
