"""The `model` link: the lane's results bit for bit, and its clocks, without simulating gates."""

from pathlib import Path

from ..drivers import _native
from ..rtl import Config
from ._isa_header import isa_header
from ._native_link import NativeLink, source

_SOURCES = ("model.cpp", "model_units.h", "model_ops.h", "model_clock.h", "simd.h", "lane.h")
_FLAGS = ("-O3", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden")


class ModelLink(NativeLink):
    _SLICE_UNIT_CLOCKS = 1 << 28

    @staticmethod
    def _build(config: Config) -> Path:
        sources = {name: source(name) for name in _SOURCES} | {"isa.h": isa_header(config)}
        return _native.shared_library(sources, _SOURCES[0], _FLAGS)
