"""A folder of recordings named DIGIT_SPEAKER_TAKE.wav."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ._audio import read_audio


class Recording(NamedTuple):
    path: Path
    digit: int
    speaker: str
    samples: np.ndarray


def read_corpus(folder: Path, takes: range) -> list[Recording]:
    """The recordings of those takes, in `folder` or below it."""
    recordings = []
    for path in sorted(folder.rglob("*")):
        name = re.fullmatch(r"([0-9])_(.+)_([0-9]+)\.wav", path.name, re.IGNORECASE)
        if name and int(name[3]) in takes:
            recordings.append(Recording(path, int(name[1]), name[2], read_audio(path)))
    if not recordings:
        raise ValueError(f"{folder} has no DIGIT_SPEAKER_TAKE.wav of those takes; check the path")
    return recordings
