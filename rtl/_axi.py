"""AXI4 and AXI4-Lite, with the standard's signal names, as their manager sees them."""

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ._register_map import ADDRESS_BITS

OKAY, SLVERR, DECERR = 0, 2, 3
INCR = 1

AXI_LITE = wiring.Signature(
    {
        "awaddr": Out(ADDRESS_BITS),
        "awvalid": Out(1),
        "awready": In(1),
        "wdata": Out(32),
        "wstrb": Out(4),
        "wvalid": Out(1),
        "wready": In(1),
        "bresp": In(2),
        "bvalid": In(1),
        "bready": Out(1),
        "araddr": Out(ADDRESS_BITS),
        "arvalid": Out(1),
        "arready": In(1),
        "rdata": In(32),
        "rresp": In(2),
        "rvalid": In(1),
        "rready": Out(1),
    }
)

ADDRESS_CHANNEL = {
    "id": Out(1),
    "addr": Out(32),
    "len": Out(8),
    "size": Out(3),
    "burst": Out(2),
    "cache": Out(4),
    "prot": Out(3),
    "valid": Out(1),
    "ready": In(1),
}


def axi_signature(bus_bits: int) -> wiring.Signature:
    return wiring.Signature(
        {
            **{f"aw{name}": member for name, member in ADDRESS_CHANNEL.items()},
            "wdata": Out(bus_bits),
            "wstrb": Out(bus_bits // 8),
            "wlast": Out(1),
            "wvalid": Out(1),
            "wready": In(1),
            "bid": In(1),
            "bresp": In(2),
            "bvalid": In(1),
            "bready": Out(1),
            **{f"ar{name}": member for name, member in ADDRESS_CHANNEL.items()},
            "rid": In(1),
            "rdata": In(bus_bits),
            "rresp": In(2),
            "rlast": In(1),
            "rvalid": In(1),
            "rready": Out(1),
        }
    )
