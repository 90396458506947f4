"""Everything on a board's FPGA, up to its pin buffers."""

from fractions import Fraction

from amaranth import Cat, ClockDomain, ClockSignal, Module, Signal
from amaranth.lib import cdc, wiring
from amaranth.lib.wiring import In, Out

from ...rtl import Config
from ...rtl._ports import instance
from ...rtl._top import manager_names, top_signature
from ...rtl._verilog import TOP_MODULE
from ._bridge import Bridge
from ._device_memory import DeviceMemory
from ._framing import Deframer, Framer
from ._pll import pll
from ._protocol import BAUD
from ._uart import Receiver, Transmitter

BOARD_MODULE = "cgla_board"
LEDS = 4
_BLINK_BITS = 25


class BoardTop(wiring.Component):
    """The lanes, their memory and the host bridge, in reset until the PLL locks or on `button`.

    The `leds` show a heartbeat, that a host has called, traffic, and that a frame came damaged.
    """

    oscillator: In(1)
    button: In(1)
    rx: In(1, init=1)
    tx: Out(1, init=1)
    leds: Out(LEDS)

    def __init__(
        self, config: Config, *, memory_bytes: int, oscillator_mhz: int, clock_mhz: int
    ) -> None:
        self._config = config
        self._memory_bytes = memory_bytes
        self._oscillator_mhz = oscillator_mhz
        self._clock_mhz = clock_mhz
        super().__init__()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, size = self._config, self._memory_bytes

        # Clock and reset.
        m.domains.sync = ClockDomain()
        locked = Signal()
        rates = {"input_mhz": self._oscillator_mhz, "output_mhz": self._clock_mhz}
        m.submodules.pll = pll(self.oscillator, ClockSignal(), locked, **rates)
        m.submodules.reset = cdc.ResetSynchronizer(~locked | self.button)

        # The host's way in.
        clocks_per_bit = Fraction(self._clock_mhz * 10**6, BAUD)
        m.submodules.receiver = receiver = Receiver(clocks_per_bit=clocks_per_bit)
        m.submodules.deframer = deframer = Deframer()
        m.submodules.bridge = bridge = Bridge(bus_bits=config.bus_bits, memory_bytes=size)
        m.submodules.framer = framer = Framer()
        m.submodules.transmitter = transmitter = Transmitter(clocks_per_bit=clocks_per_bit)
        m.d.comb += [receiver.pin.eq(self.rx), self.tx.eq(transmitter.pin)]
        wiring.connect(m, receiver.bytes, deframer.line)
        wiring.connect(m, deframer.frames, bridge.requests)
        wiring.connect(m, bridge.answers, framer.frames)
        wiring.connect(m, framer.line, transmitter.bytes)

        # The lanes and their memory.
        lanes = top_signature(config).create(path=("lanes",))
        m.submodules.lanes = instance(TOP_MODULE, lanes)
        managers = [bridge.memory, *(getattr(lanes, name) for name in manager_names(config.lanes))]
        m.submodules.memory = memory = DeviceMemory(
            managers=len(managers), bus_bits=config.bus_bits, size=size
        )
        wiring.connect(m, bridge.registers, lanes.s_axil)
        for manager, port in zip(managers, memory.managers, strict=True):
            wiring.connect(m, manager, port)

        # The LEDs. A byte lights one for long enough to see.
        blink, traffic, damage = Signal(_BLINK_BITS), Signal(), Signal()
        m.d.sync += [
            blink.eq(blink + 1),
            traffic.eq(receiver.bytes.valid | (traffic & (blink[:-3] != 0))),
            damage.eq(bridge.rejected | damage),
        ]
        m.d.comb += self.leds.eq(Cat(blink[-1], bridge.greeted, traffic, damage))
        return m
