"""Components as Verilog modules: their port names, and instances of one that is written once."""

from typing import Any

from amaranth import ClockSignal, Instance, ResetSignal, Value
from amaranth.lib import wiring


def ports(interface: Any) -> dict[str, tuple[Value, wiring.Flow]]:
    """Members by their paths, joined as AXI tools expect: `m_axi_awaddr`."""
    return {
        "_".join(map(str, path)): (Value.cast(value), member.flow)
        for path, member, value in interface.signature.flatten(interface)
    }


def instance(module: str, interface: Any) -> Instance:
    """An instance of the Verilog `module`, whose ports are `interface`'s.

    Amaranth would write a module for every copy, which takes five times as long to compile.
    """
    connections = (
        ("i" if flow == wiring.In else "o", name, value)
        for name, (value, flow) in ports(interface).items()
    )
    return Instance(module, *connections, i_clk=ClockSignal(), i_rst=ResetSignal())
