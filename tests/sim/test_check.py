import dataclasses

import gguf
import numpy as np
import pytest
from cgla.drivers import open_device
from cgla.drivers._host.errors import CglaError
from cgla.sim import _check
from cgla.sim._check import Check
from cgla.sim._cocotb.bench_runner import SMALL_LANE


def shown_a_run(check):
    rng = np.random.default_rng(0)
    for n in range(1, 12):
        w, x = rng.normal(size=(2, 20, 64)), rng.normal(size=(2, n, 64)).astype(np.float32)
        halves = w.astype(np.float16)
        check.offer("f16", halves, x)
        check.offer("q8_0", gguf.quantize(w[0], gguf.GGMLQuantizationType.Q8_0), x)
        halves[:] = x[:] = np.nan  # As ggml reuses its buffers.
    return check


def spy_on_rtl(monkeypatch, change):
    """`change` may alter each result of the `rtl` link, and its device."""

    def opened(backend, **options):
        device = open_device(backend, **options)
        if backend == "rtl":
            matmul = device.matmul
            device.matmul = lambda *operands: change(matmul(*operands), device)
        return device

    monkeypatch.setattr(_check, "open_device", opened)


def test_a_seed_picks_the_same_slices_and_they_are_copies(monkeypatch):
    results = []
    spy_on_rtl(monkeypatch, lambda y, device: results.append(y) or y)
    lines = [shown_a_run(Check(4, seed=seed)).replay(SMALL_LANE) for seed in (0, 0, 1)]
    assert lines[0] == lines[1] != lines[2]
    assert "4 slices" in lines[0] and "same bits and clocks" in lines[0]
    assert len(results) == 12 and all(np.isfinite(y).all() for y in results)


def test_a_slice_of_a_large_matmul_is_small(monkeypatch):
    results = []
    spy_on_rtl(monkeypatch, lambda y, device: results.append(y) or y)
    check = Check(3)
    check.offer("f16", np.ones((3000, 1024), np.float16), np.ones((3000, 1024), np.float32))
    assert "1 slices" in check.replay(SMALL_LANE)
    assert _check.SLICE_MACS / 5 < results[0].size * 1024 <= _check.SLICE_MACS


def test_one_wrong_bit_fails(monkeypatch):
    spy_on_rtl(monkeypatch, lambda y, device: (y.view(np.uint32) ^ 1).view(np.float32))
    with pytest.raises(CglaError, match=r"disagree on a \w+ slice with M=.*and model gives 0x"):
        shown_a_run(Check(1)).replay(SMALL_LANE)


def test_one_clock_off_fails(monkeypatch):
    def slower_by(clocks):
        def change(y, device):
            counters = device.counters
            device._executor.counters = dataclasses.replace(
                counters, cycles=counters.cycles + clocks
            )
            return y

        spy_on_rtl(monkeypatch, change)
        return shown_a_run(Check(1))

    for clocks in (1, -1):
        with pytest.raises(CglaError, match=r"it takes [\d,]+ clocks, not"):
            slower_by(clocks).replay(SMALL_LANE)


def test_nothing_to_check_is_refused():
    for count in (0, -1, 1001):
        with pytest.raises(CglaError, match="from 1 to 1000"):
            Check(count)
    with pytest.raises(CglaError, match="nothing to check"):
        Check(1).replay(SMALL_LANE)
