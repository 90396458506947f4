"""The blocks that face the bus, each in a module that states what it assumes and guarantees.

Every input that a module leaves undriven is free in each clock, the reset included.
"""

# Amaranth's stubs wrongly demand a message for each property.
# pyright: reportArgumentType=false, reportCallIssue=false

from typing import Any, NamedTuple

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import Assert, Assume, Cover, Fragment
from amaranth.lib import wiring
from amaranth.utils import exact_log2

from ...rtl._axi import DECERR
from ...rtl._bursts import WINDOW_BYTES
from ...rtl._dma import Dma
from ...rtl._hdl import delayed
from ...rtl._isa import Opcode
from ...rtl._line import Action
from ...rtl._ports import ports
from ...rtl._registers import Registers
from ...rtl._sequencer import Sequencer
from ...rtl._top import _Decoder

_UNITS = 4
_WINDOW_BEATS = WINDOW_BYTES // 8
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


def burst_ranges() -> Properties:
    """Only DRAIN writes. Bursts follow on from a command's address, and hold at most its words.

    Each ends where a window or the command does.
    """
    m, dma, inside, inputs = _dma()
    axi, transfer = dma.axi, dma.transfer
    beats = Mux(axi.awvalid, axi.awlen, axi.arlen) + 1
    address, left = _progress(m, dma, Mux(_moves(axi, "aw") | _moves(axi, "ar"), beats, 0))
    to_window = _WINDOW_BEATS - _position(address)
    with m.If(axi.awvalid | axi.arvalid):
        m.d.comb += [
            Assert(dma.busy & (axi.awvalid == (transfer.opcode == Opcode.DRAIN))),
            Assert(Mux(axi.awvalid, axi.awaddr, axi.araddr) == address),
            Assert(beats == Mux(left < to_window, left, to_window)),
            Assert(_signal(inside.find_subfragment("bursts"), "unrequested") + 1 == left),
            Cover(axi.awvalid & (address != transfer.address) & (beats == left)),
        ]
    return Properties(m, inputs)


def write_data() -> Properties:
    """W holds until it is taken, has no extra beat, and marks the last of each of those bursts.

    No beat comes off the line while the DMA's FIFO is full.
    """
    m, dma, inside, inputs = _dma()
    axi, bursts, fifo = dma.axi, inside.find_subfragment("bursts"), _fifo(inside, "drained")
    address, left = _progress(m, dma, _moves(axi, "w") | _moves(axi, "r"))
    position = _position(address)
    draining = Signal()
    with m.If(dma.start):
        m.d.sync += draining.eq(dma.transfer.opcode == Opcode.DRAIN)
    line = [dma.head_beat]
    for unit in range(_UNITS):
        line.append(delayed(m, line[-1], f"beat{unit}"))
    m.d.comb += [
        dma.tail_beat.eq(line[-1]),
        # AXI allows only the beats that AR has asked for, and `burst_ranges` limits those.
        Assume(~axi.rvalid | (~draining & (left != 0))),
        Assert(_holds(m, axi, "w")),
        Assert(~axi.wvalid | (draining & (left != 0))),
        Assert(~axi.wvalid | (axi.wlast == ((position == _WINDOW_BEATS - 1) | (left == 1)))),
        Assert(fifo.w_rdy | ~fifo.w_en),
        Cover(~fifo.w_rdy),
        Cover(delayed(m, _waits(axi, "w"), "held_back") & axi.wlast & (left > 1)),
    ]

    # What the induction needs to know.
    in_flight, unasked, action = (_signal(inside, n) for n in ("in_flight", "unasked", "action"))
    on_the_line = sum(beat.action == Action.READ for beat in line) + fifo.w_en
    m.d.comb += [
        Assert((_signal(bursts, "unmoved") == left) & (_signal(bursts, "position") == position)),
        Assert((action == Action.READ) == draining),
        Assert(_signal(inside.find_subfragment("drained"), "inner_level") < fifo.depth),
        Assert((in_flight == on_the_line + fifo.level) & (in_flight <= fifo.depth)),
        Assert(unasked + in_flight == Mux(draining, left, 0)),
    ]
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
    beats = Signal(8)
    m.d.sync += beats.eq(Mux(start, 0, beats + fetched.valid))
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
    """A module in which the DMA is used properly; the DMA; its insides; and the free inputs."""
    m: Any = Module()
    dma: Any = Dma(units=_UNITS, bus_bits=64)
    m.submodules.dma = inside = Fragment.get(dma, None)
    m.d.comb += Assume(_uses_dma_properly(m, dma.start, dma.busy, dma.transfer))
    free = [dma.start, Value.cast(dma.transfer), Value.cast(dma.tail_beat), dma.tail_data]
    return m, dma, inside, [*_inputs(dma.axi), *free]


def _progress(m: Module, dma: Any, beats: Value) -> tuple[Value, Value]:
    """The address and the words that are left of the DMA's command, as `beats` go each clock."""
    address, left = Signal.like(dma.transfer.address), Signal.like(dma.transfer.words)
    with m.If(dma.start):
        m.d.sync += [address.eq(dma.transfer.address), left.eq(dma.transfer.words)]
    with m.Else():
        m.d.sync += [address.eq(address + (beats << 3)), left.eq(left - beats)]
    return address, left


def _position(address: Value) -> Value:
    return address[3 : exact_log2(WINDOW_BYTES)]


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
