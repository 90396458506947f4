"""The walker: makes a transfer into runs."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from . import _isa
from ._hdl import record, staged, wire
from ._isa import Basing, Element, Opcode
from ._line import ELEMENT_BITS, UNIT_BITS
from ._pipeline import WALKER_CLOCKS
from ._runs import ELEMENT_BYTES, FETCH, Bus, Kind, Run, by_element, field_bits, fill_signature

_STEP_BITS = _isa.Dimension.as_shape()["step"].width


class _Corner(data.Struct):
    """Where a run starts."""

    address: field_bits("address")
    offset: _isa.ADDRESS_BITS
    cell: _STEP_BITS + 1  # One step past the lane does not wrap.


class _Walked(data.Struct):
    """A run before it has its base."""

    kind: Kind
    corner: _Corner
    last_unit: UNIT_BITS
    last_byte: field_bits("size")  # From its address.
    is_based: 1
    base: _isa.BASE_BITS


class Walker(wiring.Component):
    """From the clock after `start`, begins one run of a valid `transfer` a clock.

    `transfer` must hold while it is `busy`. `begun` shows each run's kind, and the run is offered
    on `runs` `WALKER_CLOCKS` later. It ends early on `stop`, or at a run that is past the lane,
    which sets `overran` until the next `start`. `fill` writes the base registers.
    """

    def __init__(self, *, units: int, bus_bits: int) -> None:
        self._units = units
        self._bus = Bus(bus_bits)
        super().__init__(
            {
                "start": In(1),
                "stop": In(1),
                "transfer": In(_isa.Transfer),
                "busy": Out(1),
                "overran": Out(1),
                "begun": Out(stream.Signature(Kind, always_ready=True)),
                "runs": Out(stream.Signature(Run)),
                "fill": In(fill_signature(bus_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()

        # Each stage takes a run when it is empty, or when the next stage takes its own.
        full = [Signal(name=f"full{stage}") for stage in range(WALKER_CLOCKS)]
        looks_up, selects, adds = takes = [
            wire(m, ~Cat(full[stage:]).all() | self.runs.ready, f"takes{stage}")
            for stage in range(WALKER_CLOCKS)
        ]
        for taking, flag, offered in zip(takes, full, (self.begun.valid, *full), strict=False):
            with m.If(taking):
                m.d.sync += flag.eq(offered)
        m.d.comb += self.runs.valid.eq(full[-1])

        # Walk.
        walked = self._walk(m, looks_up)

        # Look up the base's row.
        row_bits = exact_log2(self._bus.elements)
        m.submodules.bases = bases = memory.Memory(
            shape=self._bus.bits, depth=_isa.BASES >> row_bits, init=[], attrs={"no_rw_check": 1}
        )
        row, store = bases.read_port(), bases.write_port()
        m.d.comb += [
            store.en.eq(self.fill.valid),
            store.addr.eq(self.fill.beat),
            store.data.eq(self.fill.data),
            row.en.eq(looks_up),
            row.addr.eq(walked.base.shift_right(row_bits)),
        ]
        with m.If(looks_up):
            walked = staged(m, walked, "looked_up")

        # Select the base.
        base = Mux(walked.is_based, row.data.word_select(walked.base[:row_bits], ELEMENT_BITS), 0)
        with m.If(selects):
            base, walked = staged(m, base, "base"), staged(m, walked, "selected")

        # Add it, and measure the run.
        run = self._measured(m, walked, walked.corner.address + base)
        with m.If(adds):
            m.d.sync += self.runs.payload.eq(run)
        return m

    def _walk(self, m: Module, advances: Value) -> Any:
        """The loops. Only LOAD and DRAIN have more than an address, a size and an offset."""
        transfer, dimensions = self.transfer, self.transfer.dimensions
        in_lmm = transfer.opcode.matches(Opcode.LOAD, Opcode.DRAIN)
        # Of each dimension: its current repeat, the repeats left, and whether there is another.
        corners = [Signal(_Corner, name=f"corner{n}") for n in range(_isa.DIMENSIONS)]
        left = [Signal.like(each.count, name=f"left{n}") for n, each in enumerate(dimensions)]
        repeats = Signal(_isa.DIMENSIONS)
        base = Signal(_isa.BASE_BITS)
        span = Signal.like(transfer.span)

        def restart(levels: int, corner: Any) -> None:
            for n in range(levels):
                m.d.sync += [
                    corners[n].eq(corner),
                    left[n].eq(dimensions[n].count),
                    repeats[n].eq(in_lmm & (dimensions[n].count != 1)),
                ]

        def repeat(n: int) -> None:
            corner, dimension = corners[n], dimensions[n]
            following = record(
                m,
                _Corner,
                f"following{n}",
                address=corner.address + dimension.stride.as_signed(),
                offset=corner.offset + Mux(dimension.across, 0, dimension.step),
                cell=corner.cell + Mux(dimension.across, dimension.step, 0),
            )
            m.d.sync += [
                corner.eq(following),
                left[n].eq(left[n] - 1),
                repeats[n].eq(left[n] != 2),
            ]
            restart(n, following)

        end_unit = wire(m, corners[0].cell.shift_right(1) + span, "end_unit")
        is_past = wire(m, end_unit > self._units, "is_past")
        step_elements = _isa.STEP_BYTES // ELEMENT_BYTES
        first = record(
            m,
            _Corner,
            "first",
            address=transfer.address,
            offset=Mux(
                transfer.opcode == Opcode.CONF,
                transfer.offset.shift_left(exact_log2(step_elements)),
                Mux(transfer.opcode == FETCH, 0, transfer.offset),
            ),
            cell=Mux(in_lmm, transfer.cell, 0),
        )
        with m.If(~self.busy):
            restart(_isa.DIMENSIONS, first)
            m.d.sync += [base.eq(transfer.base), span.eq(Mux(in_lmm, transfer.span, 1))]
            with m.If(self.start):
                m.d.sync += [self.busy.eq(1), self.overran.eq(0)]
        with m.Elif(advances):
            m.d.comb += self.begun.valid.eq(~is_past)
            m.d.sync += [
                self.busy.eq(repeats.any() & ~is_past & ~self.stop),
                self.overran.eq(is_past),
                base.eq(base + (transfer.basing == Basing.BY_RUN)),
            ]
            for n in range(_isa.DIMENSIONS):
                with (m.Elif if n else m.If)(repeats[n]):
                    repeat(n)

        kind = self.begun.payload
        m.d.comb += [
            kind.opcode.eq(transfer.opcode),
            kind.bank.eq(transfer.bank),
            kind.shared.eq(transfer.shared | ~in_lmm),
            kind.element.eq(Mux(in_lmm, transfer.element, Element.WORD)),
        ]
        return record(
            m,
            _Walked,
            "walked",
            kind=kind,
            corner=corners[0],
            last_unit=end_unit - 1,
            last_byte=transfer.size - 1,
            is_based=in_lmm & (transfer.basing != Basing.NONE),
            base=base,
        )

    def _measured(self, m: Module, walked: Any, address: Value) -> Any:
        """The `Run` of `walked` at `address`. Zeros are sliced as if they began a beat."""
        bus, kind, corner = self._bus, walked.kind, walked.corner
        first_byte = Mux(kind.element == Element.ZERO, 0, address[: bus.byte_bits])
        last_byte = wire(m, first_byte + walked.last_byte, "last_byte")
        lead_bits = exact_log2(bus.group_elements)
        lead, group = corner.offset[:lead_bits], corner.offset.shift_right(lead_bits)
        elements = (bus.elements - lead).as_unsigned()  # Of the run, in its first slice.
        return record(
            m,
            Run,
            "measured",
            kind=kind,
            address=address,
            later_beats=last_byte.shift_right(bus.byte_bits),
            last_byte=last_byte[: bus.byte_bits],
            reach=first_byte
            + by_element(kind.element, word=elements << 2, half=elements << 1, byte=elements),
            first_unit=corner.cell.shift_right(1),
            last_unit=walked.last_unit,
            group=group,
            lead=lead,
            swapped=group[0] ^ (corner.cell[0] & ~kind.shared),
        )
