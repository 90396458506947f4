"""The recogniser on made-up words: each digit is its own pair of gliding tones."""

import ast
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from cgla.drivers import open_device
from lanes import SMALL, on_both

from examples.digits import _decoding, _evaluation, _features, _model
from examples.digits._audio import read_audio
from examples.digits._corpus import read_corpus

ROOT = Path(__file__).parents[2]


def digits(*arguments):
    command = [sys.executable, "-m", "examples.digits", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def spoken(numerals, seed, rate=8000):
    rng, words = np.random.default_rng(seed), []
    for digit in map(int, numerals):
        progress = np.linspace(0, 1, int(rng.uniform(0.2, 0.35) * rate))
        tones = 300 + 90 * digit + 300 * progress, 3000 - 500 * (digit % 3) - 400 * progress
        phases = np.cumsum(tones, axis=1) * rng.uniform(0.98, 1.02) * 2 * np.pi / rate
        words.append(rng.normal(np.sin(phases).sum(0), 0.05) * rng.uniform(0.05, 0.3))
    return np.concatenate(words).astype(np.float32)


def write_wav(path, samples, rate=8000, channels=1):
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.repeat(channels) * 2**15).astype("<i2").tobytes())
    return path


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    for digit, take in np.ndindex(10, 8):
        write_wav(folder / f"{digit}_tones_{take}.wav", spoken(str(digit), [digit, take]))
    assert digits("train", folder, "--takes", "1-7", "-o", folder / "m.npz").returncode == 0
    return folder


def test_recognize_prints_a_line_for_each_file(corpus, tmp_path):
    files = [
        write_wav(tmp_path / "long.wav", spoken("9077", 1)),
        write_wav(tmp_path / "paused.wav", np.pad(spoken("3", 2), 4000)),
        write_wav(tmp_path / "click.wav", spoken("3", 2)[:100]),
        write_wav(tmp_path / "stereo.wav", spoken("518", 3, 44100), 44100, 2),
    ]
    assert digits("recognize", corpus / "m.npz", *files).stdout == "9077\n3\n\n518\n"


def test_rtl_agrees_with_the_model(corpus):
    model, sound = _model.load(corpus / "m.npz"), spoken("26", 4)
    with open_device("model", **SMALL) as fast, open_device("rtl", **SMALL) as rtl:
        assert on_both([fast, rtl], lambda d: _decoding.recognize(d, model, [sound])) == ["26"]


def test_evaluation_counts_a_wrong_label(corpus):
    recordings = read_corpus(corpus, range(1))
    recordings[0] = recordings[0]._replace(digit=5)
    with open_device() as device:
        lines = list(_evaluation.evaluate(device, _model.load(corpus / "m.npz"), recordings))
    assert ["90.0% of 10 digits" in line for line in lines] == [True] * 3


def test_mfccs_match_a_textbook_front_end():
    sound = spoken("48", 5)
    padded = np.pad(sound.astype(np.float64), 100, mode="edge")
    emphasised = padded[1:] - 0.97 * padded[:-1]
    frames = np.stack([emphasised[at : at + 200] for at in range(0, len(sound), 80)])
    powers = np.abs(np.fft.rfft(frames * np.hamming(200), 256)[:, :128]) ** 2
    mels = np.log(powers @ _features._mel_filters().T + 1e-7)
    dct = np.fft.rfft(np.hstack([mels, mels[:, ::-1]])) * np.exp(-1j * np.pi * np.arange(25) / 48)
    expected = [dct.real[:, :13] / (2 * 24**0.5)]
    for _ in range(2):
        expected.append(sum(n * np.roll(expected[-1], -n, axis=0) for n in range(-2, 3)) / 10)
    with open_device() as device:
        [found] = _features.mfccs(device, [sound])
    np.testing.assert_allclose(found[4:-4], np.hstack(expected)[4:-4], atol=1e-3)


def test_unusable_files_are_named(corpus, tmp_path):
    (tmp_path / "empty.wav").touch()
    long = write_wav(tmp_path / "long.wav", np.zeros(31 * 8000))
    for read, path, cause in [
        (read_audio, corpus / "m.npz", "not audio"),
        (read_audio, tmp_path / "empty.wav", "not audio"),
        (read_audio, long, "longer than 30 seconds"),
        (_model.load, long, "not a model"),
        (lambda folder: read_corpus(folder, range(9)), tmp_path, "no DIGIT_SPEAKER_TAKE.wav"),
    ]:
        with pytest.raises(ValueError, match=f"{path}.*{cause}"):
            read(path)


def test_a_failure_is_one_line(corpus):
    result = digits("recognize", corpus / "m.npz", corpus / "absent.wav")
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert "absent.wav" in line


def test_it_uses_only_the_public_api():
    trees = [ast.parse(path.read_text()) for path in (ROOT / "examples/digits").glob("*.py")]
    imports = [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)]
    own = [node for node in imports if (node.module or "").startswith("cgla")]
    assert {node.module for node in own} == {"cgla.drivers", "cgla.drivers.kernels"}
    for node in own:
        assert {alias.name for alias in node.names} <= set(sys.modules[node.module].__all__)
