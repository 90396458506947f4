"""Yosys on a script. It sees only paths below its working folder."""

from pathlib import Path

from ...fpga._toolchain import Toolchain

TIMEOUT = 3600  # Seconds.


def yosys(script: str, folder: Path, *, what: str, timeout: float = TIMEOUT) -> str:
    (folder / "script.ys").write_text(script)
    return Toolchain().run(["yosys", "script.ys"], folder, what=what, timeout=timeout)
