"""A lane: a line of units with its own sequencer, DMA and registers."""

from amaranth import Module, Mux
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ._axi import AXI_LITE, axi_signature
from ._config import Config, bank_words
from ._dma import Dma
from ._isa import Opcode
from ._ports import instance
from ._register_map import encode_config
from ._registers import Registers
from ._sequencer import Sequencer
from ._unit import unit_signature

UNIT_MODULE = "cgla_unit"


def lane_signature(bus_bits: int) -> wiring.Signature:
    return wiring.Signature({"s_axil": In(AXI_LITE), "m_axi": Out(axi_signature(bus_bits))})


class Lane(wiring.Component):
    """The host writes a list to memory and rings on `s_axil`; the lane does the rest on `m_axi`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(lane_signature(config.bus_bits))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.registers = registers = Registers(config_word=encode_config(config))
        m.submodules.dma = dma = Dma(units=config.units, bus_bits=config.bus_bits)
        m.submodules.sequencer = sequencer = Sequencer(
            units=config.units, bank_words=bank_words(config), bus_bits=config.bus_bits
        )
        loops = sequencer.loops

        # Control.
        wiring.connect(m, wiring.flipped(self.s_axil), registers.axil)
        wiring.connect(m, wiring.flipped(self.m_axi), dma.axi)
        wiring.connect(m, registers.host, sequencer.host)
        wiring.connect(m, dma.fetched, sequencer.fetched)
        m.d.comb += [
            dma.start.eq(sequencer.dma_start),
            dma.transfer.eq(sequencer.dma_transfer),
            sequencer.dma_busy.eq(dma.busy),
            sequencer.dma_fault.eq(dma.fault),
        ]

        # The line.
        signature = unit_signature(config.bus_bits)
        units = [signature.create(path=(f"unit{n}",)) for n in range(config.units)]
        for index, unit in enumerate(units):
            m.submodules[f"unit{index}"] = instance(UNIT_MODULE, unit)
            m.d.comb += unit.index.eq(index)
            if index:
                wiring.connect(m, units[index - 1].down, unit.up)
        head, tail = units[0].up, units[-1].down
        m.d.comb += [
            head.slot.eq(loops.slot),
            head.pointers.eq(loops.pointers),
            head.beat.eq(dma.head_beat),
            head.data.eq(dma.head_data),
            dma.tail_beat.eq(tail.beat),
            dma.tail_data.eq(tail.data),
        ]

        # What the counters count.
        gains, axi, beat_bytes = registers.gains, self.m_axi, config.bus_bits // 8
        for opcode in Opcode:
            active = loops.busy if opcode == Opcode.EXEC else sequencer.phase == opcode
            m.d.comb += getattr(gains, opcode.name.lower()).eq(active)
        m.d.comb += [
            gains.cycles.eq(1),
            gains.stalls.eq(sequencer.stalled),
            gains.ops.eq(tail.ops),
            gains.bytes_in.eq(Mux(axi.rvalid & axi.rready, beat_bytes, 0)),
            gains.bytes_out.eq(Mux(axi.wvalid & axi.wready, beat_bytes, 0)),
        ]
        return m
