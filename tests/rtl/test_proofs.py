import pytest
from amaranth.lib import fifo
from cgla.rtl import _bursts
from cgla.sim.verification import _properties
from cgla.sim.verification._proofs import PROOFS, cover, prove


@pytest.mark.parametrize("proof", PROOFS)
def test_it_holds(proof, tmp_path):
    assert prove(proof, tmp_path) == ""


@pytest.mark.slow
@pytest.mark.parametrize("proof", PROOFS)
def test_it_is_not_vacuous(proof, tmp_path):
    assert cover(proof, tmp_path) == ""


def test_bursts_that_may_cross_4_kb_are_refuted(monkeypatch, tmp_path):
    monkeypatch.setattr(_bursts, "WINDOW_BYTES", 8192)
    assert "failed assertion" in prove(_properties.burst_addresses, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("proof", [_properties.write_data, _properties.command_fifo])
def test_a_fifo_that_is_too_short_is_not_proved(proof, monkeypatch, tmp_path):
    def shortened(width, depth):
        return whole(width=width, depth=depth - 2)

    whole = fifo.SyncFIFOBuffered
    monkeypatch.setattr(fifo, "SyncFIFOBuffered", shortened)
    assert "failed assertion" in prove(proof, tmp_path)
