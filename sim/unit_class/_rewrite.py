"""The lane's Verilog with its unit module as a class."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ...drivers._errors import CglaError
from ...rtl._lane import UNIT_MODULE
from ._expressions import Writer
from ._netlist import Cell, Memory, Netlist, Port, Register

_CLASS = f"{UNIT_MODULE}_state"
_UNIT_MODULES = re.compile(rf"^module \\?{UNIT_MODULE}\b.*?^endmodule", re.MULTILINE | re.DOTALL)


@dataclass(eq=False)
class _Update:
    """Registers that share an enable, or a memory; and the state that their new values read."""

    targets: list[Register] | list[Memory]
    reads: set[Register | Memory | Port]


def with_unit_class(verilog: str) -> str:
    """The unit module becomes a shell around one object of the class."""
    netlist = Netlist.of("\n".join(_UNIT_MODULES.findall(verilog)), UNIT_MODULE)
    return "\n".join([*_class(netlist), *_shell(netlist), _UNIT_MODULES.sub("", verilog)])


def _shell(netlist: Netlist) -> Iterator[str]:
    ports = [f"input {_declared(port)}" for port in netlist.inputs]
    ports += (f"output {_declared(port)}" for port in netlist.outputs)
    yield f"module {UNIT_MODULE}(input clk, {', '.join(ports)});"
    yield f"{_CLASS} state = new;"
    yield "always @(posedge clk) begin"
    yield f"state.tick({', '.join(port.name for port in netlist.inputs)});"
    yield from (f"{port.name} <= state.{port.name};" for port in netlist.outputs)
    yield "end"
    yield "endmodule"


def _class(netlist: Netlist) -> Iterator[str]:
    writer = Writer(netlist)
    _write_updates(netlist, writer)
    copies = [register for register in netlist.registers if register in writer.copies]
    writer.forget()
    for port in netlist.outputs:
        if any(isinstance(source, Port) for source in writer.state_behind(port.output)):
            raise CglaError(f"the rtl link needs a register before the unit's output {port.name}")
        writer.lines.append(f"{port.name} = {writer.value(port.output)};")

    yield f"class {_CLASS};"
    yield from (f"{_declared(port)};" for port in netlist.outputs)
    for register in netlist.registers:
        yield f"{_declared(register)} = {len(register.output)}'h{register.initial:x};"
    for memory in netlist.memories:
        yield f"bit [{memory.width - 1}:0] {memory.name}[{2**memory.address_bits}];"
    yield "function new();"
    for memory in netlist.memories:
        for row in range(2**memory.address_bits if memory.initial else 0):
            word = memory.initial >> row * memory.width & 2**memory.width - 1
            yield f"{memory.name}[{row}] = {memory.width}'h{word:x};"
    yield "endfunction"
    yield f"function void tick({', '.join(map(_declared, netlist.inputs))});"
    yield from (f"{_declared(cell)};" for cell in netlist.cells)
    yield from (f"{_declared(register)}_copy = {register.name};" for register in copies)
    yield from writer.lines
    yield "endfunction"
    yield "endclass"


def _write_updates(netlist: Netlist, writer: Writer) -> None:
    """Each after all that read its old value. Registers in a cycle are read from copies."""
    by_enable: dict[object, list[Register]] = defaultdict(list)
    for register in netlist.registers:
        by_enable[register if register.enable[0] == "1" else register.enable].append(register)
    pending = []
    for registers in by_enable.values():
        bits = (registers[0].enable[0], *(bit for each in registers for bit in each.next))
        pending.append(_Update(registers, writer.state_behind(bits)))
    for memory in netlist.memories:
        bits = tuple(bit for w in memory.writes for bit in (w.enable, *w.address, *w.data))
        pending.append(_Update([memory], writer.state_behind(bits)))

    def awaited(update: _Update) -> list[Register | Memory]:
        """Its targets whose old values are still to be read. A lone register reads itself first."""
        is_lone = len(update.targets) == 1 and isinstance(update.targets[0], Register)
        others = [other for other in pending if other is not update or not is_lone]
        return [target for target in update.targets if any(target in o.reads for o in others)]

    def cost(targets: list[Register | Memory]) -> float:
        return sum(len(t.output) + 64 if isinstance(t, Register) else float("inf") for t in targets)

    order = []
    while pending:
        update = min(pending, key=lambda each: cost(awaited(each)))
        for target in awaited(update):
            if isinstance(target, Memory):
                raise CglaError("the rtl link needs a register between a memory's read and write")
            writer.copies.add(target)
        pending.remove(update)
        order.append(update)
    for update in order:
        _write_update(update, writer)


def _write_update(update: _Update, writer: Writer) -> None:
    first = update.targets[0]
    if isinstance(first, Memory):
        for write in first.writes:
            with writer.branch(f"if ({writer.value((write.enable,))})"):
                word = f"{first.name}[{writer.value(write.address)}]"
                data = writer.value(write.data)
                writer.lines.append(f"{word}[{write.start} +: {len(write.data)}] = {data};")
        return

    def load() -> None:
        for register in update.targets:
            assert isinstance(register, Register)
            writer.lines.append(f"{register.name} = {writer.value(register.next)};")

    enable, level = first.enable
    if enable == "1":
        return load()
    with writer.branch(f"if ({'' if level else '!'}{writer.value((enable,))})"):
        load()


def _declared(holder: Cell | Port | Register) -> str:
    return f"bit [{len(holder.output) - 1}:0] {holder.name}"
