"""A build's folder: the bitstream, and the report that says what it is."""

import json
from pathlib import Path

from ..drivers._host import CglaError

BITSTREAM, REPORT = "cgla.bit", "report.json"
FORMAT = 1


def board_built_for(folder: Path) -> str:
    remedy = f"run `cgla build --board NAME -o {folder}`"
    for name in (BITSTREAM, REPORT):
        if not (folder / name).is_file():
            raise CglaError(f"there is no {folder / name}; {remedy}")
    try:
        report = json.loads((folder / REPORT).read_bytes())
        if report["format"] != FORMAT:
            raise ValueError(f"format {report['format']!r}")
        return report["board"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise CglaError(f"{folder / REPORT} is not a build's report ({error}); {remedy}") from error
