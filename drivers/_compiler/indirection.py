"""Gathers and scatters of whole rows. The DMA does them, with its base registers as addresses."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...rtl._config import bank_words
from ...rtl._isa import BASES, Basing, Opcode
from .._runtime import Job, ListBuilder, Move, Repeat
from .costs import Machine
from .indexing import Layout
from .statements import Indirection

_RANGE_OFFSETS = 8  # RANGE loads whole multiples of this many.


def indirection_job(work: Indirection, layouts: Sequence[Layout], machine: Machine) -> Job:
    """Rows pass through the LMMs in batches. One lane scatters, so a later row wins."""
    config = machine.config
    count = math.prod(layouts[work.offsets].shape)
    row_bytes = layouts[work.rows].nbytes // count
    piece_bytes = min(row_bytes, 4 * bank_words(config) // 2)
    elements = -(-piece_bytes // 4)
    in_cell = min(bank_words(config) // elements, BASES)
    batch = min(in_cell * 2 * config.units, BASES // in_cell * in_cell)
    batch -= batch % _RANGE_OFFSETS

    def moves(opcode: Opcode, first: int, rows: int, start: int) -> Iterator[Move]:
        is_indirect = (opcode == Opcode.DRAIN) == work.scatters
        stride = 0 if is_indirect else row_bytes
        cells, rest = divmod(rows, in_cell)
        for cell, times, each in ((0, cells, in_cell), (cells, 1, rest)):
            if times and each:
                done, size = cell * in_cell, min(piece_bytes, row_bytes - start)
                repeats = Repeat(each, stride, elements), Repeat(times, each * stride, 1, True)
                move = Move(
                    opcode, work.rows, (first + done) * stride + start, size, 0, repeats, cell
                )
                if is_indirect:
                    yield move._replace(array=work.table, basing=Basing.BY_RUN, base=done)
                elif row_bytes == 4 * elements:  # A cell's rows are then one run.
                    yield from move._replace(size=each * size, repeats=repeats[1:]).encodable()
                else:
                    yield from move.encodable()

    firsts = range(0, count, batch)
    lanes = 1 if work.scatters else min(config.lanes, len(firsts))
    builders = [ListBuilder() for _ in range(lanes)]
    for number, first in enumerate(firsts):
        builder, rows = builders[number % lanes], min(batch, count - first)
        size = 4 * (rows + -rows % _RANGE_OFFSETS)
        builder.move(Move(Opcode.RANGE, work.offsets, 4 * first, size, 0))
        for start in range(0, row_bytes, piece_bytes):
            for opcode in (Opcode.LOAD, Opcode.DRAIN):
                for move in moves(opcode, first, rows, start):
                    builder.move(move)
    return Job(tuple(builder.build() for builder in builders), np.empty(0, np.uint8))
