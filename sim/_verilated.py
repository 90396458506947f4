"""Verilog and its C++ harness, compiled to a shared library at first need."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from ..drivers import _cache, _native, _programs

BUILD_TIMEOUT = 1800  # Seconds.
_LIBRARY = "library.so"
_FLAGS = (
    *("--cc", "--exe", "--build", "-o", f"../{_LIBRARY}"),
    *("-O3", "--x-assign", "fast", "--x-initial", "fast", "--no-assert", "-Wno-lint", "-Wno-style"),
    *("-CFLAGS", "-fPIC -fvisibility=hidden -I.."),
    *("-MAKEFLAGS", "OPT_FAST='-O2 -march=native'"),
    # The process that loads the library may already hold an older C++ runtime.
    *("-LDFLAGS", "-shared -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL"),
)


def verilated_library(sources: Mapping[str, str], *, top: str, prefix: str, what: str) -> Path:
    """The module `top` becomes the class `prefix`. It is cached by everything that goes into it."""
    verilator = _programs.find("verilator")
    inputs = (name for name in sources if not name.endswith(".h"))
    arguments = [*_FLAGS, "--top-module", top, "--prefix", prefix, *inputs]

    def build(folder: Path) -> None:
        print(f"Compiling {what} with Verilator", file=sys.stderr)
        for name, text in sources.items():
            (folder / name).write_text(text)
        _programs.run(
            [verilator.path, *arguments, "-j", str(len(os.sched_getaffinity(0)))],
            env=verilator.env,
            cwd=folder,
            timeout=BUILD_TIMEOUT,
            what=f"compiling {what} with Verilator",
        )
        shutil.rmtree(folder / "obj_dir")

    machine = (verilator.version, _native.cpu_identity())
    key = _cache.content_key(*machine, *arguments, *sources.values())
    return _cache.cached("verilated", key, build) / _LIBRARY
