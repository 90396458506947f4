import pytest
from amaranth.lib import fifo
from cgla.rtl import _bursts
from cgla.sim.verification._proofs import PROOFS, cover, prove

QUICK = ("register_port", "burst_addresses", "write_range")
NAMES = [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PROOFS]


@pytest.mark.parametrize("name", NAMES)
def test_it_holds_and_is_not_vacuous(name, tmp_path):
    assert prove(PROOFS[name], tmp_path) == ""
    assert cover(PROOFS[name], tmp_path) == ""


def test_bursts_that_may_cross_4_kb_are_refuted(monkeypatch, tmp_path):
    monkeypatch.setattr(_bursts, "WINDOW_BYTES", 8192)
    assert "failed assertion" in prove(PROOFS["burst_addresses"], tmp_path)


@pytest.mark.slow
def test_a_short_drain_fifo_is_refuted(monkeypatch, tmp_path):
    whole = fifo.SyncFIFOBuffered
    monkeypatch.setattr(
        fifo, "SyncFIFOBuffered", lambda width, depth: whole(width=width, depth=depth - 1)
    )
    assert "failed assertion" in prove(PROOFS["drain_fifo"], tmp_path)


@pytest.mark.slow
def test_a_short_command_fifo_is_refuted(monkeypatch, tmp_path):
    whole = fifo.SyncFIFO
    monkeypatch.setattr(fifo, "SyncFIFO", lambda width, depth: whole(width=width, depth=depth - 1))
    assert "failed assertion" in prove(PROOFS["command_fifo"], tmp_path)
