"""Tells the user, before a long job on a slow link, how long it will take."""

import sys
from collections.abc import Mapping, Sequence

import numpy as np

from ...rtl import _isa
from .commands import NO_BUFFER, CommandList
from .link import Link
from .memory import Resident

LONG_SECONDS = 30
_MACS_PER_BYTE = 6  # Whisper tiny.en in Q8_0 has 5 on a board of four units, and 7 on one of eight.
_WORDS_COLUMN = _isa.Transfer.as_shape()["words"].offset // 32


def announce_job(
    link: Link, lists: Sequence[CommandList], inputs: Mapping[int, Resident | np.ndarray]
) -> None:
    """`inputs` are by buffer. The link carries the lists, and each transfer but a resident's."""
    if not link.seconds_to_move(1):
        return
    local = [NO_BUFFER, *(buffer for buffer, data in inputs.items() if isinstance(data, Resident))]
    size = sum(
        each.words.nbytes + 8 * int(each.words[~np.isin(each.buffers, local), _WORDS_COLUMN].sum())
        for each in lists
    )
    _announce(link, "The next op", size)


def announce_run(link: Link, macs: int) -> None:
    _announce(link, "This run", macs // _MACS_PER_BYTE)


def _announce(link: Link, what: str, size: int) -> None:
    if (seconds := link.seconds_to_move(size)) >= LONG_SECONDS:
        print(
            f"{what} moves about {size / 1e3:,.0f} KB over a link that carries"
            f" {size / seconds / 1e3:,.1f} KB a second: expect {_duration(seconds)}",
            file=sys.stderr,
        )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
