import pytest
from cgla.rtl._lmm import Lmm
from cgla.rtl._verilog import module_text, without_initial_zeros


@pytest.mark.parametrize("bus_bits", [64, 128])  # Rows of 32 bits are written in decimal.
def test_no_memorys_zeros_are_left_for_synthesis_to_read(bus_bits):
    text = module_text(Lmm(bank_words=8, bus_bits=bus_bits), "lmm")
    assert "initial begin" in text
    assert "initial begin" not in without_initial_zeros(text)
