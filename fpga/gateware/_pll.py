"""The ECP5's PLL."""

from fractions import Fraction

from amaranth import Instance, Signal, Value

_LEAST_COMPARED_MHZ = 10  # At the phase detector.
_VCO_MHZ = 400, 800
_DIVISORS = range(1, 129)


def dividers(*, input_mhz: int, output_mhz: int) -> dict[str, int]:
    """The nearest settings, with the fastest phase detector and then the most central VCO.

    CLKOP is only the feedback, so the VCO runs at the input times CLKOP_DIV over CLKI_DIV. The
    output, CLKOS, divides that again.
    """
    low, high = _VCO_MHZ
    choices = []
    for reference in range(1, input_mhz // _LEAST_COMPARED_MHZ + 1):
        for feedback in _DIVISORS:
            if low <= (vco := Fraction(input_mhz * feedback, reference)) <= high:
                output = round(vco / output_mhz)
                error, off_centre = abs(vco / output - output_mhz), abs(2 * vco - low - high)
                choices.append((error, reference, off_centre, feedback, output))
    _, reference, _, feedback, output = min(choices)
    return {"CLKI_DIV": reference, "CLKFB_DIV": 1, "CLKOP_DIV": feedback, "CLKOS_DIV": output}


def pll(
    oscillator: Value, clock: Value, locked: Value, *, input_mhz: int, output_mhz: int
) -> Instance:
    parameters = dividers(input_mhz=input_mhz, output_mhz=output_mhz)
    feedback = Signal()
    return Instance(
        "EHXPLLL",
        *(("p", name, value) for name, value in parameters.items()),
        p_CLKOP_CPHASE=parameters["CLKOP_DIV"] - 1,
        p_CLKOP_ENABLE="ENABLED",
        p_CLKOS_CPHASE=parameters["CLKOS_DIV"] - 1,
        p_CLKOS_ENABLE="ENABLED",
        p_FEEDBK_PATH="CLKOP",
        # The loop filter, as Project Trellis's ecppll sets it.
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        i_RST=0,
        i_STDBY=0,
        i_CLKI=oscillator,
        i_CLKFB=feedback,
        o_CLKOP=feedback,
        o_CLKOS=clock,
        o_LOCK=locked,
    )
