import re

import numpy as np
import pytest
from cgla.drivers import open_device
from cgla.drivers._host.errors import CglaError
from cgla.drivers.kernels import library
from cgla.rtl import Config
from cgla.tools._placements import placement
from processes import cgla, failure

SOURCE = """\
from cgla.drivers.kernels import Scalar, Stream, Table, kernel, total, upstream
print("loading")

@kernel
def score(code: Stream, gain: Scalar, values: Table, bias):
    y = values[code & 7] * gain + bias
    return total(upstream(y))

@kernel
def broken(x: Stream):
    return x + missing
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # So that the path is restored.
    (tmp_path / "mine.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")


def test_a_users_kernel(source):
    result = cgla("map", "mine.py:score", "code=int", "bias=0.25", "--units", "16", "--lanes", "2")
    assert result.stdout.startswith("score, from mine.py:4\n")
    for pattern in (
        r"AND +(r\d) +A +7 +0 +code +mine.py:6(?s:.*)MERGE +r\d +A +B +values\[\1\] +values\[\1\]",
        r"FMA +r\d +r\d +A +0.25 +gain +mine.py:6",
        r"MOVE +line .* mine.py:7",
        r"FADD .* store result 0 +mine.py:7",
        r"4 columns x 16 units x 2 lanes",
        r"256 rows at once",
    ):
        assert re.search(pattern, result.stdout), pattern


def test_a_module_draws_as_its_file_does(source):
    settings = ["code=int", "bias=1", "values=float[8]"]
    by_module = placement("mine:score", settings, Config())
    assert by_module == placement("mine.py:score", settings, Config())


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("softmax", 3),
        ("layer_norm", 3),
        ("gated", 1),
        ("attention", 6),
        ("transpose", 1),
        ("Q4_0", 3),
    ],
)
def test_library_kernels_and_matmul_types(name, passes):
    assert sum(line.startswith("Pass ") for line in placement(name, [], Config())) == passes


def test_the_steps_drawn_are_those_that_run():
    lines = placement("gelu", [], Config(units=4))
    ops = sum(bool(re.match(r" +\d+ +(body)? +[A-Z]", line)) for line in lines)
    with open_device("model", units=4) as device:
        library.gelu(device, np.zeros((32, 10)))
        assert device.counters.ops == ops * 4 * 4 * 10


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nothing", "no kernel nothing.*softmax.*q8_0"),
        ("absent.py:f", "no file absent.py"),
        ("absent:f", "No module named 'absent'"),
        ("mine.py:f", "it has score, broken"),
        ("mine.py:broken", "NameError.*at mine.py:11"),
        ("mine.py:score", "add bias=VALUE"),
        ("mine.py:score bias=1", "at mine.py:6.*code=int"),
        ("mine.py:score bias", "write NAME=VALUE"),
        ("mine.py:score bias=one", "Python literal"),
        ("mine.py:score size=1", "no argument size"),
        ("mine.py:score bias=1 code=3", "float or int"),
        ("mine.py:score bias=1 code=int values=float[9999]", "out of LMM at mine.py:6"),
        ("f16 x=int", "no arguments"),
    ],
)
def test_mistakes(source, arguments, cause):
    name, *settings = arguments.split()
    with pytest.raises(CglaError, match=cause):
        placement(name, settings, Config())


def test_a_missing_feature_is_one_line():
    assert "feature 'bits'" in failure(cgla("map", "q4_0", "--features", "none"))
