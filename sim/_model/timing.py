"""The model's timing without its arithmetic. One library serves every `Config`."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_double, c_uint32, c_void_p
from typing import NamedTuple

import numpy as np

from ...drivers._host import native
from ...rtl import Config
from ...rtl._config import beat_words
from .._native import isa_header, sources_beside

_SOURCES = ("timing.cpp", "clock.h")


class Timing(NamedTuple):
    cycles: int
    bytes_moved: int
    spans: np.ndarray  # uint64[commands, 2]: the first clock of each, and its length.


def time_list(words: np.ndarray, config: Config, bytes_per_clock: float = np.inf) -> Timing:
    """Time one lane's commands, on a memory that gives it at most `bytes_per_clock`."""
    words = np.ascontiguousarray(words, np.uint32)
    totals, spans = np.zeros(2, np.uint64), np.zeros((len(words), 2), np.uint64)
    clocks_per_beat = max(1, config.bus_bits / 8 / bytes_per_clock)
    geometry = config.units, beat_words(config), clocks_per_beat
    _function()(words.ctypes.data, len(words), *geometry, totals.ctypes.data, spans.ctypes.data)
    return Timing(int(totals[0]), int(totals[1]), spans)


@functools.cache
def _function() -> Callable[..., None]:
    sources = sources_beside(__file__, *_SOURCES) | {"isa.h": isa_header(Config())}
    function = ctypes.CDLL(str(native.shared_library(sources, _SOURCES[0], ["-O2"]))).time_list
    function.restype = None
    function.argtypes = c_void_p, c_uint32, c_uint32, c_uint32, c_double, c_void_p, c_void_p
    return function
