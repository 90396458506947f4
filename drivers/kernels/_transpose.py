"""Transposition. Each unit turns eight rows of a strip, and DRAIN gathers each new row."""

import functools

import numpy as np

from ...rtl._config import Config, bank_words
from ...rtl._isa import COLUMNS, Opcode
from .._compiler import THREADS, Assembler, Place, Program, by_half
from .._device import Device
from .._runtime import FIRST_INPUT, IMAGE, OUTPUT, Job, Move, Run, Stage, Walk


def transpose(device: Device, x: np.ndarray) -> np.ndarray:
    """`float32[..., C, R]` from `[..., R, C]`. The host only cuts strips of columns, and pads."""
    x = np.asarray(x, np.float32)
    if x.ndim < 2:
        raise ValueError(f"x must be a matrix, not of shape {x.shape}")
    *batch, rows, columns = x.shape
    if not x.size:
        return np.empty((*batch, columns, rows), np.float32)
    width = min(columns + columns % 2, bank_words(device.config) // THREADS)
    strips, groups = -(-columns // width), -(-rows // THREADS)
    padded = np.zeros((x.size // (rows * columns), groups * THREADS, strips * width), np.float32)
    padded[:, :rows, :columns] = x.reshape(-1, rows, columns)
    cut = padded.reshape(len(padded), -1, strips, width).swapaxes(1, 2).ravel()
    job = _job(len(padded) * strips, groups, width, device.config)
    with device._in_use() as executor:
        y = executor.run(job, [cut.view(np.uint8)]).view(np.float32)
        y = y.reshape(*batch, strips * width, groups * THREADS)
        return y[..., :columns, :rows].copy()


@functools.lru_cache(maxsize=64)
def _program(width: int, features: tuple[str, ...]) -> Program:
    assembler = Assembler("transpose")
    even, odd = (
        assembler.stream(Place(0, row * width // 2, column_stride=width), 2, shared=True)
        for row in range(2)
    )
    assembler.add_pass((Place(1).word(n), by_half(even[n], odd[n])) for n in range(2))
    return assembler.program(features)


@functools.lru_cache(maxsize=64)
def _job(strips: int, groups: int, width: int, config: Config) -> Job:
    program, words = _program(width, config.features), width * COLUMNS
    walks = Walk(0, (1, 0, 0)), Walk(words, (2 * COLUMNS, 0, 0))

    def stage(strip: int, first: int) -> Stage:
        units = min(config.units, groups - first)
        load = Move(
            Opcode.LOAD, FIRST_INPUT, (strip * groups + first) * words, units * words, 0, words
        )
        starts = (((strip * width + row) * groups + first) * COLUMNS for row in range(width))
        drains = [
            Move(Opcode.DRAIN, OUTPUT, start, units * COLUMNS, words + row * COLUMNS, COLUMNS)
            for row, start in enumerate(starts)
        ]
        return Stage([load], [Run(program.bounds[0], (width // 2, 1, 1), walks, units)], drains)

    firsts = range(0, groups, config.units)
    tasks = [[stage(strip, first)] for strip in range(strips) for first in firsts]
    setup = program.setup(IMAGE, config.units)
    return Job.of(tasks, setup, program.image, config, output_bytes=8 * strips * groups * words)
