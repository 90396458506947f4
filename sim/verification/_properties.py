"""The blocks that face the bus, each in a module that states what it assumes and guarantees.

Every input that a module leaves undriven is free in each clock, the reset included.
"""

# Amaranth's stubs wrongly demand a message for each property.
# pyright: reportArgumentType=false, reportCallIssue=false

from typing import Any, NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import Assert, Assume, Cover, Fragment
from amaranth.lib import wiring

from ...rtl._axi import DECERR
from ...rtl._dma import Dma
from ...rtl._hdl import delayed
from ...rtl._isa import Opcode
from ...rtl._ports import ports
from ...rtl._registers import Registers
from ...rtl._sequencer import Sequencer
from ...rtl._top import _Decoder

_UNITS = 4
_SHORT_WORDS = 8  # More than a bounded proof has the clocks to write.
_TRANSFERS = (Opcode.CONF, Opcode.REGV, Opcode.LOAD, Opcode.DRAIN)


class Properties(NamedTuple):
    module: Module
    inputs: list[Value]


def register_port() -> Properties:
    """The top's AXI4-Lite port, with two lanes' registers behind it."""
    m: Any = Module()
    decoder: Any = _Decoder(lanes=2)
    m.submodules.decoder = decoder
    inputs = _inputs(host := decoder.host)
    for port in decoder.lanes:
        registers: Any = Registers(config_word=0)
        m.submodules += registers
        wiring.connect(m, port, registers.axil)
        inputs += [registers.host.busy, registers.host.fault, registers.host.index]

    for channel in ("aw", "w", "ar"):
        m.d.comb += Assume(_holds(m, host, channel))
    for response, requests in (("b", ("aw", "w")), ("r", ("ar",))):
        m.d.comb += Assert(_holds(m, host, response))
        for request in requests:
            owed = Signal(name=f"{request}_owed")
            m.d.sync += owed.eq(_moves(host, request) | (owed & ~_moves(host, response)))
            m.d.comb += Assert(owed | ~getattr(host, f"{response}valid"))
        held_back = delayed(m, _waits(host, response), "held_back")
        is_missing = getattr(host, f"{response}resp") == DECERR
        m.d.comb += [
            Cover(held_back & _moves(host, response) & x) for x in (is_missing, ~is_missing)
        ]
    return Properties(m, inputs)


def burst_addresses() -> Properties:
    """AR and AW hold until they are taken, and no burst crosses 4 KB."""
    m, dma, _, inputs = _dma()
    for channel in ("ar", "aw"):
        address, length = (getattr(dma.axi, channel + name) for name in ("addr", "len"))
        end = address[:12] + 8 * (length + 1)
        m.d.comb += Assert(_holds(m, dma.axi, channel))
        with m.If(getattr(dma.axi, f"{channel}valid")):
            m.d.comb += Assert(end <= 4096)
            m.d.comb += Cover((end == 4096) & delayed(m, _waits(dma.axi, channel), "held_back"))
    return Properties(m, inputs)


def write_range() -> Properties:
    """Only DRAIN writes. Its bursts follow on from its address, and hold at most its words."""
    m, dma, inside, inputs = _dma()
    axi, transfer = dma.axi, dma.transfer
    address, left = Signal.like(transfer.address), Signal.like(transfer.words)
    with m.If(dma.start):
        m.d.sync += [address.eq(transfer.address), left.eq(transfer.words)]
    with m.Elif(_moves(axi, "aw")):
        m.d.sync += [address.eq(address + 8 * (axi.awlen + 1)), left.eq(left - axi.awlen - 1)]
    with m.If(axi.awvalid):
        m.d.comb += [
            Assert(dma.busy & (transfer.opcode == Opcode.DRAIN)),
            Assert((axi.awaddr == address) & (axi.awlen < left)),
            Assert(_signal(inside.find_subfragment("bursts"), "unrequested") + 1 == left),
            Cover((address != transfer.address) & (axi.awlen + 1 == left)),
        ]
    return Properties(m, inputs)


def write_data() -> Properties:
    """W holds until it is taken, WLAST ends each burst, and a DRAIN sends no extra beat."""
    m, dma, _, inputs = _dma()
    axi, transfer = dma.axi, dma.transfer
    requested = _count(m, dma.start, Mux(_moves(axi, "aw"), axi.awlen + 1, 0))
    written = _count(m, dma.start, _moves(axi, "w"))
    m.d.comb += [Assume(transfer.words < _SHORT_WORDS), Assert(_holds(m, axi, "w"))]
    with m.If(axi.wvalid):
        m.d.comb += Assert(
            dma.busy & (transfer.opcode == Opcode.DRAIN) & (written < transfer.words)
        )

    # AW and W run ahead of each other, so both say whether one beat, any one, ends a burst.
    inputs.append(choice := Signal(range(_SHORT_WORDS)))
    watched = Signal.like(choice)
    with m.If(dma.start):
        m.d.sync += watched.eq(choice)
    aw_ends = _count(m, dma.start, _moves(axi, "aw") & (requested + axi.awlen == watched))
    w_ends = _count(m, dma.start, _moves(axi, "w") & axi.wlast & (written == watched))
    with m.If((requested > watched) & (written > watched)):
        m.d.comb += Assert(aw_ends == w_ends)
        m.d.comb += Cover((aw_ends == 1) & (written > watched + 1) & ~dma.busy)
    return Properties(m, inputs)


def drain_fifo() -> Properties:
    """No beat comes off the line while the DMA's FIFO is full."""
    m, _, inside, inputs = _dma()
    fifo = _fifo(inside, "drained")
    m.d.comb += [Assert(fifo.w_rdy | ~fifo.w_en), Cover(~fifo.w_rdy)]
    return Properties(m, inputs)


def command_fifo() -> Properties:
    """The sequencer's FIFO has room for every fetch, and it uses the DMA as `_dma` assumes."""
    m: Any = Module()
    sequencer: Any = Sequencer(units=_UNITS, bank_words=512, bus_bits=256)
    inside: Any = Fragment.get(sequencer, None)
    m.submodules.sequencer = inside
    fifo, start, transfer = _fifo(inside, "queue"), sequencer.dma_start, sequencer.dma_transfer
    busy, fetched = sequencer.dma_busy, sequencer.fetched

    # The DMA is busy only from a start, and gives a fetch no more than it asks for.
    beats = _count(m, start, fetched.valid)
    is_fetching = busy & ~transfer.opcode.matches(*_TRANSFERS)
    m.d.comb += [
        Assume(~busy | delayed(m, start | busy, "was_busy")),
        Assume(~fetched.valid | (is_fetching & (4 * beats < transfer.words))),
        Assert(_uses_dma_properly(m, start, busy, transfer)),
        Assert(fifo.w_rdy | ~fifo.w_en),
        Cover(~fifo.w_rdy),
        Cover(start & (transfer.opcode == Opcode.DRAIN)),
    ]

    # What the induction needs to know.
    fsm = inside.find_generated("fsm")
    in_fetch, in_transfer = (fsm.state == fsm.encoding[name] for name in ("fetch", "transfer"))
    is_transfer = transfer.opcode.matches(*_TRANSFERS)
    m.d.comb += [
        Assert(~busy | Mux(is_transfer, in_transfer, in_fetch)),
        Assert(~in_fetch | ((fifo.level == beats) & (transfer.words <= 4 * fifo.depth))),
        Assert(
            ~sequencer.stalled
            | (transfer.opcode == Opcode.EXEC)
            | (is_transfer & _is_valid(transfer))
        ),
    ]
    free = [busy, sequencer.dma_fault, fetched.valid, fetched.payload]
    return Properties(m, [*_inputs(sequencer.host), *free])


def _dma() -> tuple[Any, Any, Any, list[Value]]:
    """A module with the DMA, a line and a lawful subordinate; the DMA; its insides; the inputs."""
    m: Any = Module()
    dma: Any = Dma(units=_UNITS, bus_bits=64)
    m.submodules.dma = inside = Fragment.get(dma, None)
    axi, beat = dma.axi, dma.head_beat
    for unit in range(_UNITS):
        beat = delayed(m, beat, f"beat{unit}")
    m.d.comb += dma.tail_beat.eq(beat)

    def total(gain: Value) -> Value:
        return _count(m, dma.start, gain)

    beats_asked = total(Mux(_moves(axi, "ar"), axi.arlen + 1, 0))
    answered = total(_moves(axi, "b"))
    has_burst = (answered < total(_moves(axi, "aw"))) & (
        answered < total(_moves(axi, "w") & axi.wlast)
    )
    m.d.comb += [
        Assume(_uses_dma_properly(m, dma.start, dma.busy, dma.transfer)),
        Assume(~axi.rvalid | (total(_moves(axi, "r")) < beats_asked)),
        Assume(~axi.bvalid | has_burst),
    ]
    free = [dma.start, Value.cast(dma.transfer), dma.tail_data]
    return m, dma, inside, [*_inputs(axi), *free]


def _uses_dma_properly(m: Module, start: Value, busy: Value, transfer: Any) -> Value:
    fields = Cat(transfer.opcode, transfer.address, transfer.words)
    return Mux(
        busy, ~start & (fields == delayed(m, fields, "last_transfer")), ~start | _is_valid(transfer)
    )


def _is_valid(transfer: Any) -> Value:
    return (transfer.words != 0) & (transfer.words < 2**24) & (transfer.address[:3] == 0)


def _fifo(inside: Any, name: str) -> Any:
    return inside.find_subfragment(name).origins[0]


def _signal(inside: Any, name: str) -> Value:
    """A register that is not a port."""
    [signal] = (each for each in inside.statements["sync"]._lhs_signals() if each.name == name)
    return signal


def _count(m: Module, restart: Value, gain: Value) -> Value:
    """Wide enough for 32 clocks of the longest bursts, which is as far as any proof counts."""
    count = Signal(14)
    m.d.sync += count.eq(Mux(restart, 0, count + gain))
    return count


def _inputs(interface: Any) -> list[Value]:
    return [value for value, flow in ports(interface).values() if flow == wiring.In]


def _moves(bus: Any, channel: str) -> Value:
    return getattr(bus, f"{channel}valid") & getattr(bus, f"{channel}ready")


def _waits(bus: Any, channel: str) -> Value:
    return getattr(bus, f"{channel}valid") & ~getattr(bus, f"{channel}ready")


def _holds(m: Module, bus: Any, channel: str) -> Value:
    """AXI's handshake rule: what was offered and not taken is offered again, unchanged."""
    names = [name for name in bus.signature.members if name.startswith(channel)]
    offer = Cat(getattr(bus, name) for name in names if name != f"{channel}ready")
    return ~delayed(m, _waits(bus, channel), "waited") | (offer == delayed(m, offer, "offer"))
