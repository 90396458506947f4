"""Recordings, as mono samples at the recogniser's rate."""

from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.error import FFmpegError

RATE = 8000
MOST_SECONDS = 30


def read_audio(path: Path) -> np.ndarray:
    """`float32` samples from -1 to 1, from any file that FFmpeg can decode."""
    pieces, samples = [], 0
    resampler = av.AudioResampler("s16", "mono", RATE)
    # A playlist is no audio, and must not make FFmpeg open what it lists.
    options = {"protocol_whitelist": "none"}
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", options=options, metadata_errors="ignore") as container,
        ):
            for frame in chain(container.decode(audio=0), [None]):
                for piece in resampler.resample(frame):
                    pieces.append(piece.to_ndarray()[0])
                    samples += piece.samples
                if samples > MOST_SECONDS * RATE:
                    raise ValueError(f"{path} is longer than {MOST_SECONDS} seconds; split it")
    except (FFmpegError, IndexError):
        raise ValueError(f"{path} is not audio, or is damaged; save it as WAV") from None
    if not samples:
        raise ValueError(f"{path} holds no sound; record it again")
    return np.concatenate(pieces) / np.float32(2**15)
