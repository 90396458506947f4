"""The ECP5's PLL."""

from fractions import Fraction

from amaranth import Instance, Value

_VCO_MHZ = 600  # The middle of its range, 400 to 800.


def dividers(*, input_mhz: int, output_mhz: int) -> dict[str, int]:
    """The output is the feedback, so it is the input times CLKFB_DIV over CLKI_DIV."""
    feedback, reference = Fraction(output_mhz, input_mhz).as_integer_ratio()
    return {"CLKI_DIV": reference, "CLKFB_DIV": feedback, "CLKOP_DIV": round(_VCO_MHZ / output_mhz)}


def pll(
    oscillator: Value, clock: Value, locked: Value, *, input_mhz: int, output_mhz: int
) -> Instance:
    parameters = dividers(input_mhz=input_mhz, output_mhz=output_mhz)
    return Instance(
        "EHXPLLL",
        *(("p", name, value) for name, value in parameters.items()),
        p_CLKOP_CPHASE=parameters["CLKOP_DIV"] - 1,
        p_CLKOP_ENABLE="ENABLED",
        p_FEEDBK_PATH="CLKOP",
        # The loop filter, as Project Trellis's ecppll sets it.
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        i_RST=0,
        i_STDBY=0,
        i_CLKI=oscillator,
        i_CLKFB=clock,
        o_CLKOP=clock,
        o_LOCK=locked,
    )
