import io
import wave

import numpy as np
import pytest
from cgla.drivers._host.errors import CglaError
from cgla.drivers._models import audio as _audio
from recordings import FORMATS, encode

SECONDS, HERTZ, LEVEL = 3, 440, 0.25


def tone(path, codec="pcm_s16le", rate=16_000, layout="mono"):
    samples = LEVEL * np.sin(2 * np.pi * HERTZ * np.arange(SECONDS * rate) / rate)
    return encode(samples, rate, path, codec, rate, layout)


def read(path, **options):
    file = io.BytesIO()
    seconds = _audio.write_wav(path, file, **options)
    file.seek(0)
    with wave.open(file) as wav:
        assert wav.getframerate() == 16_000
        assert wav.getnframes() == round(seconds * 16_000)
        samples = np.frombuffer(wav.readframes(wav.getnframes()), "<i2") / 32768
        return samples.reshape(-1, wav.getnchannels())


@pytest.mark.parametrize(("name", "codec", "rate", "layout"), FORMATS)
def test_every_format_gives_the_same_tone(tmp_path, name, codec, rate, layout):
    [samples] = read(tone(tmp_path / name, codec, rate, layout)).T
    assert len(samples) == pytest.approx(SECONDS * 16_000, rel=0.02)
    spectrum = np.abs(np.fft.rfft(samples[16_000:32_000])) / 8000
    assert spectrum.argmax() == HERTZ
    assert spectrum.max() == pytest.approx(LEVEL, rel=0.1)


def test_stereo_is_kept_on_request(tmp_path):
    assert read(tone(tmp_path / "a.wav", layout="stereo"), stereo=True).shape == (48_000, 2)


def test_the_rate_may_change_midway(tmp_path):
    parts = [tone(tmp_path / f"{rate}.aac", "aac", rate).read_bytes() for rate in (32_000, 48_000)]
    (tmp_path / "joined.aac").write_bytes(b"".join(parts))
    assert len(read(tmp_path / "joined.aac")) == pytest.approx(2 * SECONDS * 16_000, rel=0.03)


def test_a_streamed_wav_has_no_length_in_its_header(tmp_path):
    path = tone(tmp_path / "a.wav")
    data = bytearray(path.read_bytes())
    for at in (4, data.index(b"data") + 4):
        data[at : at + 4] = b"\xff" * 4
    path.write_bytes(data)
    assert len(read(path)) == 48_000


@pytest.mark.parametrize(("name", "codec", "rate", "layout"), FORMATS)
def test_a_cut_off_file_is_refused(tmp_path, name, codec, rate, layout):
    path = tone(tmp_path / name, codec, rate, layout)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(CglaError, match=f"cannot read {path}: .*cut off"):
        read(path)


def no_samples(path):
    with wave.open(str(path), "wb") as wav:
        wav.setparams((1, 2, 16_000, 0, "NONE", ""))


def playlist(path):
    path.write_text(f"ffconcat version 1.0\nfile {tone(path.with_name('b.wav')).name}\n")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("Dear diary,\n" * 100), "not audio"),
        (lambda path: path.write_text("1\n00:00:01,000 --> 00:00:02,000\nHi\n"), "no sound track"),
        (no_samples, "no sound"),
        (playlist, "not audio"),
    ],
)
def test_what_is_not_audio_is_refused_by_name(tmp_path, make, cause):
    make(tmp_path / "a.wav")
    with pytest.raises(CglaError, match=f"cannot read {tmp_path}/a.wav: .*{cause}"):
        read(tmp_path / "a.wav")


@pytest.mark.parametrize(("name", "codec"), [("a.wav", "pcm_s16le"), ("a.aac", "aac")])
def test_the_length_is_limited_whether_or_not_it_is_declared(tmp_path, monkeypatch, name, codec):
    monkeypatch.setattr(_audio, "MAX_HOURS", 2 / 3600)
    with pytest.raises(CglaError, match="longer than the limit"):
        read(tone(tmp_path / name, codec))
