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
    ("line", "shown"),
    [
        ("softmax scale=0.5", "Pass 3"),
        ("masked_softmax", r"mask: float32"),
        ("layer_norm epsilon=1e-6 per_element=0.01", r"x: float32\[\d+, 4, 100\]"),
        ("gated activation=gelu", "gate"),
        ("attention", "MACs a clock"),
        ("transpose x=float[96,40]", r"\[40, 96\]"),
        ("Q4_0 m=64 k=128", r"Section 2 of 2: product\(w: int32\[64, "),
    ],
)
def test_library_ops_and_matmul_types(line, shown):
    name, *settings = line.split()
    assert re.search(shown, "\n".join(placement(name, settings, Config(units=4))))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*library.__all__} - {"matmul", "matmul_types", "upload"}))
def test_every_library_op_draws_with_no_settings(name):
    assert any(line.startswith("Pass 1") for line in placement(name, [], Config()))


def test_the_steps_and_clocks_drawn_are_those_that_run():
    lines = placement("gelu", ["x=float[32,64]"], Config(units=4))
    ops = sum(bool(re.match(r" +\d+ +(body)? +[A-Z]", line)) for line in lines)
    trips = int((re.findall(r"(\d+) trips at once", "".join(lines)) or [1])[0])
    with open_device("model", units=4) as device:
        library.gelu(device, np.zeros((32, 64)))
        counters = device.counters
    # An op works on both halves, and each EXEC starts with a few that load constants.
    assert 1 <= counters.ops / (ops * 32 * 64 / 2 / trips) < 1.01
    assert f"takes {counters.cycles:,} clocks" in lines[-1]


def test_a_kernel_on_arrays_needs_their_shapes():
    with pytest.raises(CglaError, match=r"x needs a shape; add, say, x=float\[64,64\]"):
        placement("user_kernels:blur", [], Config())
    text = "\n".join(placement("user_kernels:blur", ["x=float16[66,66]"], Config()))
    assert "blur(x: float16[66, 66])" in text and "x#8" in text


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
        ("mine.py:score bias=1 code=int values=float[2,2]", "must be a row"),
        ("f16 x=int", "no argument x; it has m, n, k"),
        ("q8_0 k=33", "K must be a multiple of 32"),
        ("relu x=float[0]", "nothing to compute"),
    ],
)
def test_mistakes(source, arguments, cause):
    name, *settings = arguments.split()
    with pytest.raises(CglaError, match=cause):
        placement(name, settings, Config())


def test_a_missing_feature_is_one_line():
    assert "feature 'bits'" in failure(cgla("map", "q4_0", "--features", "none"))
