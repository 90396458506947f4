"""A trace: every op's shape and count, and a sample of real operands for each type and K."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import CglaError
from .._files import atomic_write
from . import _oracle
from ._profile import Op

FORMAT = 1
W_ROWS = 8
X_ROWS = 4
_ARRAYS = ("w", "x", "expected")


@dataclass(frozen=True, eq=False)
class Sample:
    """`w` and `x` as `Device.matmul` takes them, and ggml's own result, `float32[N, M]`."""

    type: str
    w: np.ndarray
    x: np.ndarray
    expected: np.ndarray

    def __post_init__(self) -> None:
        if not self.w.ndim == self.x.ndim == 2 or self.expected.shape != (len(self.x), len(self.w)):
            raise ValueError("a sample's shapes disagree")

    @property
    def k(self) -> int:
        return self.x.shape[1]


@dataclass(frozen=True)
class Trace:
    ops: Mapping[Op, int]
    """The number of calls of each op, in the order of their first."""
    samples: tuple[Sample, ...]

    def save(self, path: Path) -> None:
        header = {
            "format": FORMAT,
            "ops": [{**asdict(op), "calls": calls} for op, calls in self.ops.items()],
            "samples": [sample.type for sample in self.samples],
        }
        arrays: dict[str, Any] = {
            f"{name}{index}": getattr(sample, name)
            for index, sample in enumerate(self.samples)
            for name in _ARRAYS
        }
        with atomic_write(path) as file:
            np.savez_compressed(file, header=json.dumps(header), **arrays)

    @classmethod
    def load(cls, path: Path | str) -> "Trace":
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                return cls._read(archive, path)
        except OSError as error:
            cause = error.strerror or str(error)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, TypeError):
            cause = "it is damaged, or not a trace"
        raise _unreadable(path, cause)

    @classmethod
    def _read(cls, archive: Mapping[str, np.ndarray], path: Path | str) -> "Trace":
        header = json.loads(str(archive["header"]))
        if header["format"] != FORMAT:
            raise _unreadable(path, f"it has format {header['format']}, not {FORMAT}")
        calls = [row.pop("calls") for row in header["ops"]]
        samples = (
            Sample(type, *(archive[f"{name}{index}"] for name in _ARRAYS))
            for index, type in enumerate(header["samples"])
        )
        return cls(dict(zip(map(Op.from_json, header["ops"]), calls, strict=True)), tuple(samples))


def _unreadable(path: Path | str, cause: str) -> CglaError:
    return CglaError(f"cannot read {path}: {cause}; record one with `cgla transcribe --trace`")


class Sampler:
    """Keeps, for each type and K, the first operands that gave the most dot products."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], tuple[int, np.ndarray, np.ndarray]] = {}

    def offer(self, op: Op, w: np.ndarray, x: np.ndarray) -> None:
        products = min(op.m, W_ROWS) * min(op.n, X_ROWS)
        kept = self._kept.get((op.type, op.k))
        if kept is None or products > kept[0]:
            x = spread_rows(x, X_ROWS).astype(np.float32)
            self._kept[op.type, op.k] = products, spread_rows(w, W_ROWS), x

    def samples(self) -> tuple[Sample, ...]:
        return tuple(
            Sample(type, w, x, _oracle.dot_products(w, x, type))
            for (type, _), (_, w, x) in sorted(self._kept.items())
        )


def spread_rows(operand: np.ndarray, count: int) -> np.ndarray:
    """A copy of up to `count` evenly spaced rows of the operand's first matrix."""
    rows = operand[(0,) * (operand.ndim - 2)]
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int)]
