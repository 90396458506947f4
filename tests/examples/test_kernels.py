"""The short kernels of examples/kernels."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from cgla.drivers import open_device
from lanes import SMALL, on_both
from oracles import assert_rows_close, floats, rng

from examples.kernels import ternary
from examples.kernels.edit_distance import edit_distance
from examples.kernels.int8_gemm import int8_gemm
from examples.kernels.stencil import stencil

FOLDER = Path(ternary.__file__).parent


@pytest.fixture(scope="module")
def pair():
    with open_device("model", **SMALL) as model, open_device("rtl", **SMALL) as rtl:
        yield model, rtl


def test_stencil(pair):
    image, taps = floats((37, 50)), floats((3, 3), 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(np.float64(image), 1), (3, 3))
    found = on_both(pair, lambda device: device.run(stencil, image, taps))
    assert_rows_close(found, (windows * taps).sum((2, 3)))


def levenshtein(a, b):
    table = np.add.outer(range(len(a) + 1), range(len(b) + 1))
    for i, j in np.ndindex(len(a), len(b)):
        replaced = table[i, j] + (a[i] != b[j])
        table[i + 1, j + 1] = min(table[i, j + 1] + 1, table[i + 1, j] + 1, replaced)
    return table[-1, -1]


@pytest.mark.parametrize(("m", "n"), [(1, 1), (11, 17), (9, 4)])
def test_edit_distance(pair, m, n):
    a, b = rng(0).integers(0, 3, (70, m), np.uint8), rng(1).integers(0, 3, (70, n), np.uint8)
    found = on_both(pair, lambda device: device.run(edit_distance, a, b))
    assert found.tolist() == list(map(levenshtein, a, b))


def test_int8_gemm(pair):
    a, b = (rng(rows).integers(-128, 128, (rows, 75), np.int8) for rows in (21, 38))
    found = on_both(pair, lambda device: device.run(int8_gemm, a, b, 75, -128, 5))
    assert np.array_equal(found, (np.int64(a) + 128) @ (np.int64(b) - 5).T)


def test_int8_gemm_is_faster_than_q8_0():
    a = np.ones((256, 512), np.int8)
    with open_device() as device:
        device.run(int8_gemm, a, a, 512, 3, -7)
        own = device.counters.cycles
        device.matmul(np.zeros((256, 16 * 34), np.uint8), np.float32(a), "q8_0")
        assert own < device.counters.cycles - own


def test_ternary_weights(pair):
    w, x = floats((19, 96)), np.float32(rng(1).integers(-127, 128, (5, 96)))
    x[:, ::32] = 127  # So that quantising them is exact.
    scales = abs(np.float64(w)).reshape(19, 3, 32).mean(-1).repeat(32, axis=1)
    expected = x @ (np.sign(w) * (abs(w) > scales / 2) * scales).T
    found = on_both(pair, lambda device: device.matmul(ternary.quantise(w), x, ternary.TERNARY))
    assert_rows_close(found, expected)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("stencil", "[[5. 4. 1."),
        ("edit_distance", "[3 6]"),
        ("int8_gemm", "clocks"),
        ("ternary", "4064."),
    ],
)
def test_each_is_short_and_runs_alone(capsys, name, shown):
    path = FOLDER / f"{name}.py"
    assert len(path.read_text().splitlines()) < 40
    runpy.run_path(str(path), run_name="__main__")
    assert shown in capsys.readouterr().out
