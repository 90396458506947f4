"""The rows of `cgla bench --only kernels`, on the default lane."""

import json

import pytest
from cgla.drivers import open_device
from cgla.tools.benchmark._kernels import KernelBench
from processes import cgla


@pytest.fixture(scope="module")
def bench():
    with open_device() as device:
        yield KernelBench(device)


@pytest.mark.parametrize(
    ("part", "most"),
    [
        ("layer", [1, 4096]),
        ("int8_gemm", [0.95]),
        ("single_rows", [1400, 12_000]),
        ("streams", [1.3, 1.3, 1.6, 1.25, 2.1]),
        ("sparse", [5]),
        pytest.param("epilogue", [1.2], marks=pytest.mark.slow),
    ],
)
def test_clocks_are_bounded(bench, part, most):
    for row, limit in zip(getattr(bench, part)(), most, strict=True):
        assert 0 <= row.value <= limit, row.line()


@pytest.mark.slow
def test_a_convolution_keeps_up_with_its_matmul(bench):
    [row] = bench.convolution()
    assert row.value >= 95


@pytest.mark.slow
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 33), (64, 64)])
def test_attention_is_no_slower_than_its_parts(bench, queries, keys):
    own, parts = bench.attention_and_parts(queries, keys)
    assert 0 < own <= parts


@pytest.mark.slow
def test_the_command_prints_every_row():
    rows = json.loads(cgla("bench", "--only", "kernels", "--json").stdout)["rows"]
    assert len(rows) == 17
    assert [row["value"] <= 1 for row in rows if "attention" in row["measure"]] == [True] * 2
    assert (
        "8n bytes on the bus"
        in next(row for row in rows if "stencil" in row["measure"])["baseline"]
    )
