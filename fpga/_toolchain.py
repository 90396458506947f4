"""Yosys, nextpnr and ecppack: YoWASP's, or the user's own."""

import re
import shutil
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..drivers import _programs
from ..drivers._errors import CglaError

TOOLS = ("yosys", "nextpnr-ecp5", "ecppack")
TIMEOUT = 6 * 3600  # Seconds.


@dataclass(frozen=True)
class Toolchain:
    native: bool = False

    def run(self, command: Sequence[str], folder: Path) -> str:
        """Paths must be relative to `folder`: YoWASP hides the host's temporary folder."""
        tool, *arguments = command
        return _programs.run([self._path(tool), *arguments], cwd=folder, timeout=TIMEOUT, what=tool)

    def versions(self) -> dict[str, str]:
        return {tool: self._version(tool) for tool in TOOLS}

    def _version(self, tool: str) -> str:
        output = self.run([tool, "--version"], Path())
        found = re.search(r"\d+\.\d+[\w.+-]*", output)
        return (found[0] if found else output.strip()) + ("" if self.native else " (YoWASP)")

    def _path(self, tool: str) -> Path:
        if not self.native:
            return Path(sysconfig.get_path("scripts"), f"yowasp-{tool}")
        if found := shutil.which(tool):
            return Path(found).absolute()
        raise CglaError(f"{tool} is not on PATH; install it, or leave out --native-tools")
