"""Any file that FFmpeg can decode, as the 16 kHz WAV that whisper-cli reads."""

import os
import re
import sys
import tempfile
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import IO

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.error import FFmpegError, InvalidDataError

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
            return _convert(file, container, wav, stereo)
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


def _convert(file: IO[bytes], container: InputContainer, wav: IO[bytes], stereo: bool) -> float:
    if not container.streams.audio:
        raise _Unusable("it has no sound track; choose another file")
    stream = container.streams.audio[0]
    declared = _declared_seconds(file, container, stream)
    if declared > MAX_HOURS * 3600:
        raise _Unusable(_TOO_LONG)
    with wave.open(wav, "wb") as out:
        out.setparams((1 + stereo, 2, RATE, 0, "NONE", ""))
        for frame in _resampled(_decoded(container, stream), "stereo" if stereo else "mono"):
            out.writeframesraw(frame.to_ndarray().tobytes())
            if out.tell() > MAX_HOURS * 3600 * RATE:
                raise _Unusable(_TOO_LONG)
        seconds = out.tell() / RATE
    if seconds < declared - 0.25:  # Encoders pad by less than this.
        raise _Unusable(_CUT_OFF)
    if not seconds:
        raise _Unusable("it holds no sound; record or export it again")
    return seconds


def _declared_seconds(file: IO[bytes], container: InputContainer, stream: AudioStream) -> float:
    """The length in the file's header, or 0 where FFmpeg only guesses it from the bit rate."""
    format = container.format.name.split(",")[0]
    if format == "mp3":
        return _mp3_seconds(file, stream.rate)
    if format in ("flac", "mov", "wav") and stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if format == "matroska" and len(container.streams) == 1:  # It has one length for all tracks.
        return ((container.duration or 0) - (container.start_time or 0)) / av.time_base
    return 0


def _mp3_seconds(file: IO[bytes], rate: int) -> float:
    """From the Xing header, which FFmpeg passes over if more follows the sound than it says."""
    resume = file.tell()
    file.seek(0)
    while (head := file.read(64)).startswith(b"ID3"):
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))
        file.seek(10 + size - len(head), os.SEEK_CUR)
    file.seek(resume)
    xing = re.search(rb"(?:Xing|Info)\0\0\0(.)(.{4})", head, re.DOTALL)
    if not xing or not xing[1][0] & 1 or not rate:  # The flag for a count of frames.
        return 0
    frames = int.from_bytes(xing[2], "big") - 4  # The encoder's delay and padding are cut.
    return frames * (1152 if rate >= 32_000 else 576) / rate


def _decoded(container: InputContainer, stream: AudioStream) -> Iterator[av.AudioFrame]:
    """An MP3 has no container, so its tags and padding reach the decoder as packets."""
    seconds, gap, has_warned = 0.0, False, False
    for packet in container.demux(stream):
        try:
            frames = stream.decode(packet)
        except InvalidDataError:
            if container.format.name != "mp3":
                raise
            gap = True
            continue
        for frame in frames:
            if gap and not has_warned:
                has_warned = True
                print(
                    f"cgla: warning: skipping a tag or damage, first at {seconds:.1f} s",
                    file=sys.stderr,
                )
            seconds += frame.samples / frame.rate
            yield frame


def _resampled(frames: Iterator[av.AudioFrame], layout: str) -> Iterator[av.AudioFrame]:
    """Files that were joined may change their rate or channels midway; a resampler may not."""
    for _, alike in groupby(
        map(_as_two_channels, frames),
        lambda frame: (frame.rate, frame.layout.name, frame.format.name),
    ):
        resampler = av.AudioResampler("s16", layout, RATE)
        for frame in chain(alike, [None]):
            yield from resampler.resample(frame)


def _as_two_channels(frame: av.AudioFrame) -> av.AudioFrame:
    """The first two channels stay left and right. Each of the others joins both, at equal weight.

    FFmpeg's own mix takes channels for loudspeakers, and drops the one that would be the subwoofer.
    A recorder's are microphones.
    """
    count = frame.layout.nb_channels
    if count <= 2:
        return frame
    channels = frame.to_ndarray()
    if not frame.format.is_planar:
        channels = channels.reshape(-1, count).T
    if channels.dtype.kind != "f":
        full_scale = 2.0 ** (frame.format.bits - 1)
        channels = channels / full_scale - (1 if channels.dtype.kind == "u" else 0)
    pair = (2 * channels[:2] + channels[2:].sum(axis=0)) / count
    mixed = av.AudioFrame.from_ndarray(np.ascontiguousarray(pair, np.float32), "fltp", "stereo")
    mixed.rate = frame.rate
    return mixed
