import json
import os
import shutil

import numpy as np
import pytest
from cgla.drivers._host import programs as _programs
from cgla.drivers._host.errors import CglaError
from cgla.drivers._models import hub as _hub
from cgla.drivers._models import whisper_convert as _whisper_convert
from cgla.drivers._models import whisper_file as _whisper_file
from cgla.drivers._models.whisper_models import model_file


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")

    def gather(source):
        return [source.file("preprocessor_config.json"), *_whisper_convert.gather(source)]

    yield _hub.fetch("openai/whisper-tiny.en", gather, folder)[0].parent
    shutil.rmtree(folder)


@pytest.fixture
def q8_0():
    return model_file("tiny.en")


@pytest.fixture
def empty_cache(q8_0, tmp_path, monkeypatch):
    programs = _programs.find("whisper-quantize").path.parent
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CGLA_CACHE", str(tmp_path / "cache"))
    yield
    shutil.rmtree(tmp_path)


def test_the_mel_filters_are_those_of_the_checkpoint(checkpoint):
    published = json.loads((checkpoint / "preprocessor_config.json").read_text())["mel_filters"]
    np.testing.assert_allclose(_whisper_convert.mel_filters(80), published, atol=1e-8)


def test_tokens_become_their_bytes():
    assert _whisper_convert._tokens({"ĊŃ": 2, "Ġcaf": 0, "Ã©": 1}) == [
        b" caf",
        "é".encode(),
        b"\n\xad",
    ]


def test_a_folder_gives_the_same_file_as_its_name(checkpoint, q8_0, empty_cache):
    converted = model_file(str(checkpoint))
    assert converted != q8_0
    assert _whisper_file.check(converted).type == "q8_0"
    assert converted.read_bytes() == q8_0.read_bytes()

    os.truncate(converted, 1000)
    with pytest.raises(CglaError, match=f"damaged; delete {converted.parent}"):
        model_file(str(checkpoint))


def test_a_file_keeps_its_type_unless_another_is_asked_for(q8_0):
    f16 = model_file("tiny.en", "F16")
    assert model_file(str(f16)) == f16
    assert model_file(str(q8_0), "q8_0") == q8_0
    assert _whisper_file.check(model_file(str(f16), "q5_0")).type == "q5_0"
    with pytest.raises(CglaError, match="is q8_0, and cannot become f16"):
        model_file(str(q8_0), "f16")


@pytest.mark.parametrize(
    ("name", "quant", "message"),
    [
        ("huge", None, "no model 'huge'.*tiny.en"),
        ("models/absent.bin", None, "no model 'models/absent.bin'; give a path"),
        ("tiny.en", "q9", "unknown type 'q9'.*q8_0"),
        ("tiny.en", "q4_k", "multiple of 256"),
    ],
)
def test_bad_choices_are_refused(name, quant, message):
    with pytest.raises(CglaError, match=message):
        model_file(name, quant)


@pytest.mark.parametrize("length", [0, 20, 100_000, 10_000_000, -1])
def test_a_cut_off_file_is_refused(q8_0, tmp_path, length):
    path = tmp_path / "model.bin"
    path.write_bytes(q8_0.read_bytes()[:length])
    with pytest.raises(CglaError, match=f"cannot use the model {path}"):
        model_file(str(path))
    path.unlink()


def test_a_damaged_checkpoint_is_refused(checkpoint, empty_cache, tmp_path):
    for name in ("config.json", "vocab.json"):
        shutil.copy(checkpoint / name, tmp_path)
    with pytest.raises(CglaError, match=r"has no model\.safetensors"):
        model_file(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"junk" * 100)
    with pytest.raises(CglaError, match="cannot convert"):
        model_file(str(tmp_path))
