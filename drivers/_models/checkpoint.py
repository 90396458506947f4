"""A model's files in the Hugging Face layout, wherever they are, and the tensors in them."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open

from .._host import CglaError

WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class Absent(CglaError):
    """A source lacks a file."""


class ModelSource:
    """A folder or a repository. `locate` gives the path of a file by its name, if there is one."""

    def __init__(self, name: str, locate: Callable[[str], Path | None]) -> None:
        self.name = name
        self._locate = locate

    @classmethod
    def of_folder(cls, folder: Path) -> "ModelSource":
        return cls(str(folder), lambda name: folder / name if (folder / name).is_file() else None)

    def file(self, *choices: str) -> Path:
        """The first of `choices` that is there."""
        if path := next(filter(None, map(self._locate, choices)), None):
            return path
        raise Absent(f"{self.name} has no {' or '.join(choices)}; add it, or choose another model")

    def weights(self) -> list[Path]:
        """One file, or each shard."""
        path = self.file(WEIGHTS, SHARD_INDEX)
        if path.name == WEIGHTS:
            return [path]
        shards = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
        if strays := [shard for shard in shards if Path(shard).name != shard]:
            raise ValueError(f"the shard {strays[0]} lies outside the model's folder")
        return [self.file(shard) for shard in shards]


def tensors(files: Sequence[Path]) -> dict[str, np.ndarray]:
    """As stored, for `floats`. The files are mapped, since a large model's take gigabytes."""
    found = {}
    for path in files:
        with safe_open(path, "numpy") as checked:  # It checks the offsets, but cannot read BF16.
            names = checked.keys()
        data = np.memmap(path, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        for name in names:
            dtype, shape, offsets = (
                header[name][key] for key in ("dtype", "shape", "data_offsets")
            )
            if dtype not in _DTYPES:
                raise ValueError(f"{name} is {dtype}")
            found[name] = np.ndarray(shape, _DTYPES[dtype], data, start + offsets[0])
    return found


def floats(stored: np.ndarray) -> np.ndarray:
    """A BF16 is the upper half of an FP32."""
    if stored.dtype.kind == "u":
        return (stored.astype(np.uint32) << 16).view(np.float32)
    return stored
