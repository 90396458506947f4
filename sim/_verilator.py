"""The `rtl` link: the exported Verilog, compiled by Verilator."""

import os
import shutil
import sys
from pathlib import Path

from ..drivers import _cache, _native, _programs
from ..rtl import Config
from ..rtl._top import LANE_MODULE
from ._design import design_file
from ._isa_header import isa_header
from ._native_link import NativeLink, source

BUILD_TIMEOUT = 1800  # Seconds.
_LIBRARY = "lane.so"
_COMPILER_FLAGS = "-O2 -march=native"
_FLAGS = (
    *("--cc", "--exe", "--build", "--top-module", LANE_MODULE, "--prefix", "Vlane"),
    *("-O3", "--x-assign", "fast", "--x-initial", "fast", "--no-assert", "-Wno-lint", "-Wno-style"),
    *("-CFLAGS", "-fPIC -fvisibility=hidden -I.."),
    *("-MAKEFLAGS", f"OPT_FAST='{_COMPILER_FLAGS}'"),
    # The process that loads the library may already hold an older C++ runtime.
    *("-LDFLAGS", "-shared -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"),
)


class RtlLink(NativeLink):
    _SLICE_UNIT_CLOCKS = 1 << 19

    @staticmethod
    def _build(config: Config) -> Path:
        return build_lane(design_file(config).read_text(), config)


def build_lane(verilog: str, config: Config) -> Path:
    """A library that runs the lane in `verilog`, cached by everything that goes into it."""
    verilator = _programs.find("verilator")
    sources = {"cgla.v": verilog, "isa.h": isa_header(config)}
    sources |= {name: source(name) for name in ("harness.cpp", "lane.h")}

    def build(folder: Path) -> None:
        print(f"Compiling a lane of {config.units} units with Verilator", file=sys.stderr)
        for name, text in sources.items():
            (folder / name).write_text(text)
        jobs = ("-j", str(len(os.sched_getaffinity(0))))
        _programs.run(
            [verilator.path, *_FLAGS, *jobs, "cgla.v", "harness.cpp", "-o", f"../{_LIBRARY}"],
            env=verilator.env,
            cwd=folder,
            timeout=BUILD_TIMEOUT,
            what="compiling the lane with Verilator",
        )
        shutil.rmtree(folder / "obj_dir")

    key = _cache.content_key(verilator.version, _native.cpu_identity(), *_FLAGS, *sources.values())
    return _cache.cached("lanes", key, build) / _LIBRARY
