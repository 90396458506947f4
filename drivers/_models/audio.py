"""Any file that FFmpeg can decode, as the 16 kHz WAV that whisper-cli reads."""

import os
import sys
import tempfile
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import IO

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.error import FFmpegError

from .._host import CglaError

RATE = 16_000
MAX_HOURS = 2  # whisper.cpp holds the whole recording, at about 0.5 GB an hour.
MAX_PIPED_GB = 2
STANDARD_INPUT = Path("-")


class _Unusable(Exception):
    """Says why, and what to do about it."""


_CUT_OFF = "it is cut off or damaged; copy or export it again"
_TOO_LONG = f"it is longer than the limit of {MAX_HOURS} hours; split it"


def write_wav(source: Path, wav: IO[bytes], *, stereo: bool = False) -> float:
    """Convert the first sound track of `source` into `wav`, and return its length in seconds."""
    name = "standard input" if source == STANDARD_INPUT else source
    try:
        with _seekable(source) as file, _container(file) as container:
            return _convert(container, wav, stereo)
    except _Unusable as error:
        raise CglaError(f"cannot read {name}: {error}") from None
    except FFmpegError as error:
        raise CglaError(f"cannot read {name}: {_CUT_OFF}") from error
    except OSError as error:
        raise CglaError(f"cannot read {name}: {error.strerror}; check the path") from error


@contextmanager
def _seekable(source: Path) -> Iterator[IO[bytes]]:
    """Pipes are copied to a file, since an M4A keeps its index at the end."""
    if source == STANDARD_INPUT and sys.stdin.isatty():
        raise _Unusable("it is a terminal; pipe the audio in, or name a file")
    with sys.stdin.buffer if source == STANDARD_INPUT else source.open("rb") as file:
        if file.seekable():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            while chunk := file.read(1 << 20):
                copy.write(chunk)
                if copy.tell() > MAX_PIPED_GB << 30:
                    raise _Unusable(f"a pipe may carry at most {MAX_PIPED_GB} GB; name a file")
            copy.seek(0)
            yield copy


def _container(file: IO[bytes]) -> InputContainer:
    if not file.seek(0, os.SEEK_END):
        raise _Unusable("it is empty; record or export it again")
    if _ends_early(file):
        raise _Unusable(_CUT_OFF)
    file.seek(0)
    try:
        # A playlist is no audio, and must not make FFmpeg open what it lists.
        return av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore")
    except (FFmpegError, OSError):
        raise _Unusable("it is not audio, or is cut off; try WAV, FLAC, MP3, Ogg or M4A") from None


def _ends_early(file: IO[bytes]) -> bool:
    """FFmpeg takes the length of a WAV or an Ogg from what is left of it."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(12)
    if head[:4] + head[8:] == b"RIFFWAVE":
        # A writer that streams leaves a length of about 2 or 4 GB.
        return size < int.from_bytes(head[4:8], "little") < 0x7FFF_0000
    if head[:4] == b"OggS":
        file.seek(max(0, size - (1 << 16)))
        # After its mark, a page has 23 bytes of header, ending in the count of segment lengths.
        page = file.read().rpartition(b"OggS")[2]
        return len(page) < 23 or len(page) < 23 + page[22] + sum(page[23 : 23 + page[22]])
    return False


def _convert(container: InputContainer, wav: IO[bytes], stereo: bool) -> float:
    if not container.streams.audio:
        raise _Unusable("it has no sound track; choose another file")
    stream = container.streams.audio[0]
    declared = _declared_seconds(container, stream)
    if declared > MAX_HOURS * 3600:
        raise _Unusable(_TOO_LONG)
    with wave.open(wav, "wb") as out:
        out.setparams((1 + stereo, 2, RATE, 0, "NONE", ""))
        for frame in _resampled(container.decode(stream), "stereo" if stereo else "mono"):
            out.writeframesraw(frame.to_ndarray().tobytes())
            if out.tell() > MAX_HOURS * 3600 * RATE:
                raise _Unusable(_TOO_LONG)
        seconds = out.tell() / RATE
    if seconds < declared - 0.25:  # Encoders pad by less than this.
        raise _Unusable(_CUT_OFF)
    if not seconds:
        raise _Unusable("it holds no sound; record or export it again")
    return seconds


def _declared_seconds(container: InputContainer, stream: AudioStream) -> float:
    """The length in the file's header, or 0 where FFmpeg only guesses it from the bit rate."""
    format = container.format.name.split(",")[0]
    # Only an MP3 with a header of its own records the encoder's delay.
    exact = format in ("flac", "mov", "wav") or (format == "mp3" and stream.start_time)
    if exact and stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if format == "matroska" and len(container.streams) == 1:  # It has one length for all tracks.
        return ((container.duration or 0) - (container.start_time or 0)) / av.time_base
    return 0


def _resampled(frames: Iterator[av.AudioFrame], layout: str) -> Iterator[av.AudioFrame]:
    """Files that were joined may change their rate or channels midway; a resampler may not."""
    for _, alike in groupby(
        frames, lambda frame: (frame.rate, frame.layout.name, frame.format.name)
    ):
        resampler = av.AudioResampler("s16", layout, RATE)
        for frame in chain(alike, [None]):
            yield from resampler.resample(frame)
