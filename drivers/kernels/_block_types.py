"""Makes a `MatmulType` of a `BlockFormat`.

Weights cross the bus packed. Each unit then expands its own to signed bytes and FP32 scales, once
for all the activations that they meet there.
"""

from functools import partial

import numpy as np

from .._compiler import Expansion, MatmulType, Value
from . import _activations, _dot_products
from ._activations import joined, padded
from ._bit_fields import BitFields, Space
from ._block_formats import BlockFormat, SubBlocks
from ._dot_products import Trip


def block_type(name: str, format: BlockFormat) -> MatmulType:
    if format.sub_blocks:
        return _super_block_type(name, format, format.sub_blocks)
    has_minimum = format.m is not None

    def weights(rows: np.ndarray) -> np.ndarray:
        blocks = padded(rows, 2 * format.size, np.uint8).reshape(-1, format.size)
        factors = (factor.reshape(-1, 2) for factor in _factors(format, blocks))
        return joined(
            len(rows), _packed_quants(format, blocks).reshape(len(blocks) // 2, -1), *factors
        )

    def widen(elements: Trip) -> list[Value]:
        return [value for element in elements for value in element.fp16s()]

    return MatmulType(
        name=name,
        block_items=format.size,
        block_values=32,
        trip_values=64,
        widths=(2 * format.bits + 1 + has_minimum, 17 + has_minimum),
        weights=weights,
        activations=_activations.q8_1 if has_minimum else _activations.q8_0,
        expansions=(_quants(format, 64), Expansion(widen, 1 + has_minimum, 2 + 2 * has_minimum)),
        kernel=_dot_products.small_blocks,
    )


def _super_block_type(name: str, format: BlockFormat, sub_blocks: SubBlocks) -> MatmulType:
    """A trip is half a super-block, so that all three kernels fit a column's steps."""
    factors = 1 if format.m is None else 2
    count = 128 // sub_blocks.values
    width = -(-factors * (16 + count * sub_blocks.bits) // 32)
    spaces = [
        Space(0, 16 * factors, 32 - 16 * factors),
        *(Space(n, 0, 32) for n in range(1, width)),
    ]
    fields = BitFields(spaces, count=factors * count, bits=sub_blocks.bits, per_byte=False)
    sums = count * (factors - 1)

    def weights(rows: np.ndarray) -> np.ndarray:
        blocks = np.ascontiguousarray(rows).reshape(-1, format.size)
        scales = np.zeros((len(blocks), 2, width), np.uint32)
        for position, factor in enumerate(_factors(format, blocks)):
            scales.view(np.uint16)[..., position] = factor
        halves = sub_blocks.read(blocks).reshape(len(blocks), factors, 2, count).swapaxes(1, 2)
        fields.pack(halves.reshape(len(blocks), 2, -1).astype(np.uint32), scales)
        quants = _packed_quants(format, blocks).reshape(2 * len(blocks), -1)
        return joined(len(rows), quants, scales.reshape(-1, width))

    def scale(elements: Trip) -> list[Value]:
        values = fields.unpack(elements, -sub_blocks.offset)
        return [
            value.to_float() * elements[0].fp16s()[n // count] for n, value in enumerate(values)
        ]

    return MatmulType(
        name=name,
        block_items=format.size,
        block_values=256,
        trip_values=128,
        widths=(4 * format.bits + width, 33 + sums),
        weights=weights,
        activations=partial(_activations.q8_k, sums=sums),
        expansions=(_quants(format, 128), Expansion(scale, width, factors * count)),
        kernel=_dot_products.super_blocks,
    )


def _factors(format: BlockFormat, blocks: np.ndarray) -> list[np.ndarray]:
    """`uint16[blocks, 1]` for `d`, and for any `m`."""
    positions = (format.d,) if format.m is None else (format.d, format.m)
    return [blocks[:, at : at + 2].copy().view(np.uint16) for at in positions]


def _quant_fields(format: BlockFormat) -> BitFields:
    """32 quants in as many elements as each has bits."""
    spaces = [Space(element, 0, 8) for element in range(format.bits)]
    return BitFields(spaces, count=8, bits=format.bits, per_byte=True)


def _packed_quants(format: BlockFormat, blocks: np.ndarray) -> np.ndarray:
    quants = format.quants(blocks).view(np.uint32).reshape(-1, 8)
    elements = np.zeros((len(quants), format.bits), np.uint32)
    _quant_fields(format).pack(quants, elements)
    return elements


def _quants(format: BlockFormat, trip_values: int) -> Expansion:
    def expand(elements: Trip) -> list[Value]:
        if not format.offset:
            return _quant_fields(format).unpack(elements)
        # Counting from 128 keeps a negative byte from borrowing from its neighbour.
        biased = _quant_fields(format).unpack(elements, 128 - format.offset)
        return [quants ^ 0x80808080 for quants in biased]

    return Expansion(expand, format.bits, 8, trip_values // 32)
