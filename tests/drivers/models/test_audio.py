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


@pytest.mark.parametrize(
    ("count", "width", "spoken"), [(3, 2, 2), (6, 1, 3), (9, 2, 8), (32, 4, 20), (80, 2, 0)]
)
def test_every_channel_of_a_wav_is_heard(tmp_path, count, width, spoken):
    sine = np.sin(2 * np.pi * HERTZ * np.arange(16_000) / 16_000)
    channels = np.zeros((16_000, count))
    channels[:, spoken] = 0.9 * sine
    scaled = np.rint(channels * 2 ** (8 * width - 1))
    with wave.open(str(tmp_path / "a.wav"), "wb") as wav:
        wav.setparams((count, width, 16_000, 0, "NONE", ""))
        wav.writeframes((scaled + 128).astype("u1") if width == 1 else scaled.astype(f"<i{width}"))
    [samples] = read(tmp_path / "a.wav").T
    np.testing.assert_allclose(samples, 0.9 * sine / count, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [("a.m4a", "aac", "5.1"), ("a.m4a", "aac", "7.1"), ("a.wv", "wavpack", "hexadecagonal")],
)
def test_planar_channels_are_mixed(tmp_path, name, codec, layout):
    samples = read(tone(tmp_path / name, codec, 48_000, layout), stereo=True)
    spectrum = np.abs(np.fft.rfft(samples[16_000:32_000], axis=0)) / 8000
    assert spectrum[HERTZ] == pytest.approx([LEVEL, LEVEL], rel=0.2)  # AAC filters the LFE.


@pytest.mark.parametrize("rate", [8000, 44_100])
@pytest.mark.parametrize(
    ("tail", "copies"),
    [
        (None, 2),
        (bytes(2048), 1),
        (bytes(100_000), 1),
        (b"LYRICSBEGININD0000200LYR00010some words000039LYRICS200TAG" + bytes(125), 1),
    ],
    ids=["joined", "padded", "much padded", "lyrics3"],
)
def test_an_mp3_may_hold_more_than_sound(tmp_path, rate, tail, copies):
    path = tone(tmp_path / "a.mp3", "libmp3lame", rate)
    path.write_bytes(path.read_bytes() + (tail or path.read_bytes()))
    assert len(read(path)) == pytest.approx(copies * SECONDS * 16_000, rel=0.05)


def test_an_mp3_that_lost_its_middle_is_refused(tmp_path):
    path = tone(tmp_path / "a.mp3", "libmp3lame", 44_100)
    data, third = bytearray(path.read_bytes()), path.stat().st_size // 3
    data[third : 2 * third] = bytes(third)
    path.write_bytes(data)
    with pytest.raises(CglaError, match="cut off or damaged"):
        read(path)
