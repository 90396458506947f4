"""FlashAttention's passes, and their job. Each half of each column owns one query.

A tile of keys goes through four passes: scores, their maximum, weights, and weighted values. The
running maximum, sum and output stay in the bank, and the scores never leave it.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from ...rtl._config import Config, bank_words
from ...rtl._isa import COLUMNS, Opcode
from .._compiler import Assembler, Place, Program, Recurrence, Value, exp, last, maximum, total
from .._runtime import FIRST_INPUT, IMAGE, OUTPUT, Job, Move, Run, Stage, Walk
from . import _dot_products
from ._layers import LOWEST, share_of

QUERIES, KEYS, VALUES, MASK = range(FIRST_INPUT, FIRST_INPUT + 4)
STEP = 4  # Keys and dimensions come in multiples of this.
STATE = 2  # The maximum and the sum follow each query's output.
_SCALARS = STATE + 2


class Layout(NamedTuple):
    """A bank's arrays. With `own` keys, values or masks, each query has its own copy."""

    depth: int
    value_depth: int
    keys: int  # In one tile.
    own_keys: bool
    own_mask: bool

    @property
    def words(self) -> dict[int | str, int]:
        """Each array's words in a unit. Two FP16 values make an element."""
        key_words, mask_words = (
            2 * COLUMNS if own else 1 for own in (self.own_keys, self.own_mask)
        )
        sizes = {
            "output": (self.value_depth + _SCALARS) * COLUMNS,
            "scores": self.keys * COLUMNS,
            "weights": self.keys * COLUMNS,
            QUERIES: self.depth // 2 * COLUMNS,
            KEYS: self.keys * self.depth // 4 * key_words,
            VALUES: self.keys * self.value_depth // 4 * key_words,
            MASK: self.keys // 2 * mask_words,
        }
        return {name: size + -size % COLUMNS for name, size in sizes.items()}

    def fits(self, config: Config) -> bool:
        return sum(self.words.values()) <= bank_words(config)


@functools.lru_cache(maxsize=64)
def _program(scale: float, own_keys: bool, own_mask: bool, features: tuple[str, ...]) -> Program:
    lane = Assembler("attention")
    first, second, third = Place(0), Place(1), Place(2)
    top, whole, new_top, decay = (Place(3).word(n) for n in range(_SCALARS))

    def floats(at: Place, width: int, *, own: bool = True) -> list[Value]:
        at = at if own else at._replace(by_column=False)
        return [element.as_float() for element in lane.stream(at, width, shared=not own)]

    lane.add_pass([(first, 0.0), (top, LOWEST), (whole, 0.0)])

    queries, keys = floats(first, 2), floats(second, 2, own=own_keys)
    lane.add_pass([(third, _dot_products.f16(queries, keys))])

    masked = zip(floats(first, 2), floats(second, 2, own=own_mask), strict=True)
    scores = [score * scale + mask for score, mask in masked]
    running = Recurrence(lane.scalar(top))
    highest = last(running.update(maximum(scores[1], maximum(scores[0], running))))
    shrink = exp(lane.scalar(top) - highest)
    stored = ((third.word(n), score) for n, score in enumerate(scores))
    lane.add_pass([*stored, (new_top, highest), (decay, shrink)])

    weights = [exp(score - lane.scalar(new_top)) for score in floats(first, 2)]
    stored = ((third.word(n), weight) for n, weight in enumerate(weights))
    added = lane.scalar(whole) * lane.scalar(decay) + total(weights)
    lane.add_pass([*stored, (whole, added), (top, lane.scalar(new_top))])

    values = [value for pair in floats(second, 2, own=own_keys) for value in pair.fp16s()]
    gained = total(
        weight * value for weight, value in zip(floats(first, STEP), values, strict=True)
    )
    output = lane.scalar(third) * lane.scalar(decay) + gained
    lane.add_pass([(third, output)])

    if not own_keys:
        lane.add_pass([(first, floats(first, 1)[0] * share_of(lane.scalar(whole)))])
    return lane.program(features)


@functools.lru_cache(maxsize=64)
def flash_job(
    layout: Layout, scale: float, config: Config, *, heads: int, tiles: int, units: int, chunks: int
) -> Job:
    """For each head, `tiles` tiles of queries meet `chunks` tiles of keys.

    Buffers are `[head][tile][chunk][unit]`, less the dimensions that they do not vary in. With
    its own keys, a query's output is left undivided, to be merged with its other parts.
    """
    program = _program(scale, layout.own_keys, layout.own_mask, config.features)
    words, at, free = layout.words, {}, 0
    for name, size in words.items():
        at[name], free = free, free + size
    keys, value_depth = layout.keys, layout.value_depth
    key_step, mask_step = (2 * COLUMNS if own else 1 for own in (layout.own_keys, layout.own_mask))
    scalars = Walk(at["output"] + value_depth * COLUMNS)

    def run(index: int, inner: int, middle: int, *walks: tuple[int | str, int, int]) -> Run:
        pointers = [Walk(at[name], (stride, outer, 0)) for name, stride, outer in walks]
        pointers += [Walk(0)] * (3 - len(walks))
        return Run(program.bounds[index], (inner, middle, 1), (*pointers, scalars), units)

    pair, depth_trips, key_trips = 2 * COLUMNS, layout.depth // STEP, keys // STEP
    key_walk = (KEYS, key_step, depth_trips * key_step)
    value_walk = (VALUES, key_step, key_trips * key_step)
    passes = [
        run(1, depth_trips, keys, (QUERIES, pair, 0), key_walk, ("weights", 0, COLUMNS)),
        run(2, keys // 2, 1, ("weights", pair, 0), (MASK, mask_step, 0), ("scores", pair, 0)),
        run(3, keys // 2, 1, ("scores", pair, 0), (MASK, 0, 0), ("weights", pair, 0)),
        run(
            4, key_trips, value_depth, ("weights", 2 * pair, 0), value_walk, ("output", 0, COLUMNS)
        ),
    ]
    start = [run(0, 1, value_depth, ("output", 0, COLUMNS))]
    finish = [] if layout.own_keys else [run(5, value_depth, 1, ("output", COLUMNS, 0))]
    drained = (value_depth + STATE * layout.own_keys) * COLUMNS

    def load(buffer: int, index: int, *, own: bool) -> Move:
        chunk = words[buffer]
        size = chunk * units if own else chunk
        return Move(Opcode.LOAD, buffer, index * size, size, at[buffer], chunk, 1 if own else units)

    def stages(head: int, tile: int) -> Iterator[Stage]:
        task = head * tiles + tile
        drain = Move(Opcode.DRAIN, OUTPUT, task * units * drained, units * drained, 0, drained)
        for chunk in range(chunks):
            index = (task if layout.own_keys else head) * chunks + chunk
            loads = [
                load(QUERIES, task, own=True),
                load(KEYS, index, own=layout.own_keys),
                load(VALUES, index, own=layout.own_keys),
                load(MASK, task * chunks * layout.own_mask + chunk, own=layout.own_mask),
            ]
            is_last = chunk == chunks - 1
            runs = start * (chunk == 0) + passes + finish * is_last
            yield Stage(loads, runs, [drain] * is_last)

    tasks = [list(stages(head, tile)) for head in range(heads) for tile in range(tiles)]
    setup = program.setup(IMAGE, config.units)
    output_bytes = 8 * heads * tiles * units * drained
    return Job.of(tasks, setup, program.image, config, output_bytes=output_bytes)
