"""One matmul, from the caller's arrays to its result."""

import math

import numpy as np

from .._runtime import Counters, Executor
from .packing import pack_operand, unpack_results
from .plan import plan_matmul
from .weights import Weights


def matmul(executor: Executor, w: Weights, x: np.ndarray) -> np.ndarray:
    x = np.asarray(x)
    if x.dtype not in (np.float32, np.float16) or x.ndim < 2:
        raise ValueError(f"x must be float32[..., N, K], not {x.dtype}{list(x.shape)}")
    (m, k), n = w.shape[-2:], x.shape[-2]
    if x.shape[-1] != k:
        raise ValueError(f"w has rows of {k} values, and x of {x.shape[-1]}")
    w_batch, x = _broadcast(w.shape[:-2], x)
    result_shape = (*x.shape[:-1], m)
    macs = math.prod(result_shape) * k
    if macs == 0:
        return np.zeros(result_shape, np.float32)

    # Matrices of x that meet the same weights become more rows of one matrix.
    dims = len(w_batch)
    split = [size for a, b in zip(w_batch, x.shape, strict=False) for size in (a, b // a)]
    order = (*range(0, 2 * dims, 2), *range(1, 2 * dims, 2), 2 * dims, 2 * dims + 1)
    restored = [order.index(axis) for axis in range(len(order))]
    x = x.reshape(*split, n, k).transpose(order)
    batch, type = math.prod(w_batch), w._type
    rows = x.size // k // batch

    with executor.timing("pack"):
        plan = plan_matmul(type, executor.config, batch=batch, m=m, n=rows, k=k)
        elements = type.activations(x.reshape(-1, k)).reshape(batch, rows, -1)
        inputs = w._buffer(plan.weights, executor), pack_operand(elements, plan.activations)
    results = executor.run(plan.job, inputs)
    with executor.timing("unpack"):
        y = unpack_results(results, plan.tiling)
    executor.counters += Counters(macs=macs)
    return y.reshape(*x.shape[:-1], m).transpose(restored).reshape(result_shape)


def _broadcast(w_batch: tuple[int, ...], x: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """As in ggml, each matrix of w serves a run of x's along every batch dimension."""
    dims = max(len(w_batch), x.ndim - 2)
    own, x_batch = ((1,) * (dims - len(batch)) + batch for batch in (w_batch, x.shape[:-2]))
    sizes = [a if b == 1 else b for a, b in zip(own, x_batch, strict=True)]
    if any(b % a if a else b for a, b in zip(own, sizes, strict=True)):
        raise ValueError(f"x's batch {x.shape[:-2]} is not a multiple of w's batch {w_batch}")
    shape = (*sizes, *x.shape[-2:])
    return own, x if x.shape == shape else np.broadcast_to(x, shape)
