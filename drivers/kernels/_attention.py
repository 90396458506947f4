"""Attention: chooses how queries and keys meet on the lane, and packs them for FlashAttention."""

import math

import numpy as np

from ...rtl._config import Config
from .._compiler import THREADS, MappingError, Stream, Value, exp, kernel, largest, total, unmasked
from .._device import Device
from .._runtime import Counters
from ._flash import STATE, STEP, Layout, flash_job
from ._layers import additive_mask, share_of


def attention(
    device: Device,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    *,
    scale: float | None = None,
    mask: np.ndarray | None = None,
) -> np.ndarray:
    """`softmax(q @ k.T * scale + mask) @ v` as `float32[..., H, N, Dv]`, on FP16 operands.

    `q` is `[..., H, N, D]`, `k` is `[..., G, L, D]` and `v` is `[..., G, L, Dv]`, where each of G
    heads serves H / G of q's. `mask` broadcasts to `[..., H, N, L]`; a boolean one keeps the scores
    where it is True. A row that is all masked gives zeros. `scale` defaults to `D ** -0.5`.
    """
    q, k, v = unmasked("q", q), unmasked("k", k), unmasked("v", v)
    _check_shapes(q.shape, k.shape, v.shape)
    (length, depth), value_depth = k.shape[-2:], v.shape[-1]
    scale = 1 / math.sqrt(depth) if scale is None else float(scale)
    shape = (*q.shape[:-1], value_depth)
    if not math.prod(shape) or not length:
        return np.zeros(shape, np.float32)
    q, k, v = (_padded(x.reshape(math.prod(k.shape[:-2]), -1, x.shape[-1])) for x in (q, k, v))
    if mask is not None:
        mask = np.broadcast_to(additive_mask(mask), (*shape[:-1], length))
        mask = mask.reshape(len(k), -1, length)

    config = device.config
    shared = Layout(q.shape[-1], v.shape[-1], STEP, False, mask is not None)
    split = shared._replace(own_keys=True, own_mask=True)
    if split.fits(config) and _is_worth_splitting(q.shape[1], config):
        y = _split_keys(device, q, k, v, mask, scale, split)
    elif shared.fits(config):
        y = _share_keys(device, q, k, v, mask, scale, shared)
    else:
        raise MappingError(f"out of LMM: heads of {depth} need more than {config.lmm_kb} KB")
    with device._in_use() as executor:
        executor.counters += Counters(macs=math.prod(shape[:-1]) * length * (depth + value_depth))
    return np.ascontiguousarray(y[..., :value_depth]).reshape(shape)


def _check_shapes(q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...]) -> None:
    is_valid = (
        len(q) == len(k) >= 2 and k[:-1] == v[:-1] and q[-1] == k[-1] > 0 and q[:-3] == k[:-3]
    )
    if not is_valid or (len(q) > 2 and (not k[-3] or q[-3] % k[-3])):
        raise ValueError(
            f"q, k and v must be [..., H, N, D], [..., G, L, D] and [..., G, L, Dv], with H a"
            f" multiple of G, not {q}, {k} and {v}"
        )


def _is_worth_splitting(queries: int, config: Config) -> bool:
    """Whether a copy of a key for each query takes fewer clocks than one turn of a column on it."""
    return queries < min(config.bus_bits // 4, config.units * THREADS // 2)


def _share_keys(
    device: Device,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None,
    scale: float,
    layout: Layout,
) -> np.ndarray:
    """Every unit gets each tile of a head's keys, and eight of its queries."""
    layout, chunks = _tiled(layout, k.shape[1], device.config)
    tiles, units = _tiles(q.shape[1], device.config)
    keys, values = _key_tiles(k, v, layout, chunks)
    if mask is None:
        masks = _common(_mask_tiles(np.zeros((1, 1, k.shape[1]), np.float32), layout, chunks))
    else:
        masks = _own(_mask_tiles(mask, layout, chunks), tiles, units)
    inputs = [_own(q[:, :, None], tiles, units), _common(keys), _common(values), masks]
    return _run(device, layout, scale, inputs, (len(q), q.shape[1]), chunks)


def _split_keys(
    device: Device,
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray | None,
    scale: float,
    layout: Layout,
) -> np.ndarray:
    """With few queries, each is copied to meet its keys in several parts, which then merge."""
    config, (heads, queries, _), length = device.config, q.shape, k.shape[1]
    parts = 2 * config.lanes * config.units * THREADS // (heads * queries)  # For both banks.
    parts = max(1, min(parts, length // (4 * STEP)))
    layout, chunks = _tiled(layout, -(-length // parts), config)
    parts = -(-length // (chunks * layout.keys))
    rows = heads * queries * parts
    tiles, units = _tiles(rows, config)

    def own(x: np.ndarray) -> np.ndarray:
        x = np.broadcast_to(x, (heads, queries, parts, *x.shape[3:]))
        return _own(x.reshape(1, rows, *x.shape[3:]), tiles, units)

    mask = np.zeros((1, 1, length), np.float32) if mask is None else mask
    keys, values = (x[:, None] for x in _key_tiles(k, v, layout, parts * chunks))
    tiled = keys, values, _mask_tiles(mask, layout, parts * chunks)
    inputs = [own(q[:, :, None, None])]
    inputs += (own(x.reshape(*x.shape[:2], parts, chunks, -1)) for x in tiled)
    found = _run(device, layout, scale, inputs, (1, rows), chunks)
    found = found.reshape(heads, queries, parts, -1).swapaxes(2, 3)
    outputs, tops, wholes = np.split(found, (-STATE, -1), axis=2)
    return device.run(_merge, outputs, tops, wholes)


@kernel
def _merge(output: Stream, top: Stream, whole: Stream) -> Value:
    weight = exp(top - largest(top))
    return total(output * weight) * share_of(total(whole * weight))


def _run(
    device: Device,
    layout: Layout,
    scale: float,
    inputs: list[np.ndarray],
    rows: tuple[int, int],
    chunks: int,
) -> np.ndarray:
    heads, queries = rows
    tiles, units = _tiles(queries, device.config)
    job = flash_job(
        layout, scale, device.config, heads=heads, tiles=tiles, units=units, chunks=chunks
    )
    with device._in_use() as executor:
        found = (
            executor.run(job, inputs).view(np.float32).reshape(heads, tiles * units, -1, THREADS)
        )
        return found.swapaxes(2, 3).reshape(heads, tiles * units * THREADS, -1)[:, :queries].copy()


def _tiles(rows: int, config: Config) -> tuple[int, int]:
    tiles = -(-rows // (config.units * THREADS))
    return tiles, -(-rows // (tiles * THREADS))


def _tiled(layout: Layout, length: int, config: Config) -> tuple[Layout, int]:
    """The fewest equal tiles of keys that fit."""
    most = STEP
    while most < length and layout._replace(keys=most + STEP).fits(config):
        most += STEP
    chunks = -(-length // most)
    return layout._replace(keys=-(-length // (chunks * STEP)) * STEP), chunks


@np.errstate(over="ignore")
def _padded(x: np.ndarray) -> np.ndarray:
    return np.pad(x.astype(np.float16), ((0, 0), (0, 0), (0, -x.shape[-1] % STEP)))


def _key_tiles(
    k: np.ndarray, v: np.ndarray, layout: Layout, chunks: int
) -> tuple[np.ndarray, np.ndarray]:
    """`[head, chunk, ...]`. A tile of values is transposed, since its sums run along the keys."""
    padding = (0, 0), (0, chunks * layout.keys - k.shape[1]), (0, 0)
    k, v = (np.pad(x, padding).reshape(len(x), chunks, layout.keys, -1) for x in (k, v))
    return k.reshape(len(k), chunks, -1), v.swapaxes(2, 3).reshape(len(v), chunks, -1)


def _mask_tiles(mask: np.ndarray, layout: Layout, chunks: int) -> np.ndarray:
    padding = (0, 0), (0, 0), (0, chunks * layout.keys - mask.shape[-1])
    return np.pad(mask, padding, constant_values=-np.inf).reshape(*mask.shape[:2], chunks, -1)


def _common(tiles: np.ndarray) -> np.ndarray:
    """Tiles for every unit, each in whole beats."""
    tiles = np.ascontiguousarray(tiles).view(np.uint8).reshape(math.prod(tiles.shape[:-1]), -1)
    return np.pad(tiles, ((0, 0), (0, -tiles.shape[1] % 32))).ravel()


def _own(x: np.ndarray, tiles: int, units: int) -> np.ndarray:
    """From `[head, row, chunk, ...]` to `[head][tile][chunk][unit][element][column][half]`."""
    x = np.ascontiguousarray(x).view(np.uint32)
    x = np.pad(x, ((0, 0), (0, tiles * units * THREADS - x.shape[1]), (0, 0), (0, 0)))
    x = x.reshape(len(x), tiles, units, THREADS, *x.shape[2:])
    return x.transpose(0, 1, 4, 2, 5, 3).ravel().view(np.uint8)
