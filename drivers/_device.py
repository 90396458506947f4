"""The driver's public face."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any, Self

import numpy as np

from ..rtl import Config
from ._compiler import Kernel, MatmulType, Weights, matmul, run
from ._host import DeviceError
from ._runtime import Counters, Executor, Link
from .kernels._matmul_types import MATMUL_TYPES


class Device:
    """The lanes behind a link. Bad arguments raise `ValueError`, and faults `DeviceError`."""

    def __init__(self, link: Link, backend: str) -> None:
        self._link = link
        self._backend = backend
        self._executor = Executor(link)
        self._lock = threading.Lock()
        self._is_open = True

    @property
    def backend(self) -> str:
        return self._backend

    @property
    def config(self) -> Config:
        """What the hardware reports."""
        return self._executor.config

    @property
    def counters(self) -> Counters:
        """Totals since the device was opened."""
        return self._executor.counters

    @property
    def matmul_types(self) -> tuple[str, ...]:
        """The types of weights that this lane's features allow."""
        can_expand = "bits" in self.config.features
        return tuple(
            name for name, type in MATMUL_TYPES.items() if can_expand or not type.expansions
        )

    def matmul(self, w: np.ndarray | Weights, x: np.ndarray, type: str | None = None) -> np.ndarray:
        """`float32[..., N, M]`: each of x's N rows times each of w's M rows.

        `w` is in ggml's layout for `type`, or is a handle from `upload`, which knows its type.
        `x` is `float32[..., N, K]`. Batch dimensions broadcast as in ggml.
        """
        if not isinstance(w, Weights):
            w = Weights(w, self._type(type))
        elif type is not None and self._type(type).name != w.type:
            raise ValueError(f"these weights were uploaded as {w.type}, not {type}")
        with self._in_use() as executor:
            return matmul(executor, w, x)

    def upload(self, w: np.ndarray, type: str) -> Weights:
        """A handle for `matmul`. It is packed once, and stays in device memory if it fits."""
        with self._in_use() as executor:
            return Weights(w, self._type(type), executor)

    def run(self, kernel: Kernel, /, *arguments: Any, **named: Any) -> Any:
        """The kernel's results, as arrays, for each row of its arguments.

        Streams and scalars broadcast together as in NumPy. Floats are `float32` on the lane, and
        integers `int32`. A kernel that the lane cannot hold raises `MappingError`.
        """
        with self._in_use() as executor:
            return run(executor, kernel, arguments, named)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            with self._lock:
                self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _in_use(self) -> Iterator[Executor]:
        with self._lock:
            if not self._is_open:
                raise DeviceError("the device is closed")
            yield self._executor

    def _type(self, name: str | None) -> MatmulType:
        if not isinstance(name, str) or name.lower() not in MATMUL_TYPES:
            raise ValueError(f"type must be one of {', '.join(MATMUL_TYPES)}, not {name!r}")
        if name.lower() not in self.matmul_types:
            raise ValueError(f"{name} needs a lane with the feature 'bits'")
        return MATMUL_TYPES[name.lower()]


def open_device(
    backend: str = "model",
    *,
    port: str | None = None,
    lanes: int | None = None,
    units: int | None = None,
    lmm_kb: int | None = None,
    bus_bits: int | None = None,
    features: Iterable[str] | None = None,
) -> Device:
    """Open the link named `backend`. Options left unset are `Config`'s, or the hardware's own."""
    links = entry_points(group="cgla.backends")
    if backend not in links.names:
        raise ValueError(
            f"backend must be one of {', '.join(sorted(links.names))}, not {backend!r}"
        )
    given: dict[str, Any] = {
        "lanes": lanes,
        "units": units,
        "lmm_kb": lmm_kb,
        "bus_bits": bus_bits,
        "features": features,
    }
    given = {name: value for name, value in given.items() if value is not None}
    wanted = Config(**given)
    options = {name: getattr(wanted, name) for name in given}
    link: Link = links[backend].load().open(options, port)
    try:
        device = Device(link, backend)
        for name, value in options.items():
            if (actual := getattr(device.config, name)) != value:
                raise ValueError(f"the device has {name} = {actual}, not {value}")
    except BaseException:
        link.close()
        raise
    return device
