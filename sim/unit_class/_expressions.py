"""Writes a netlist's cells as statements, each as late and as deep in branches as it can go."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ...drivers._errors import CglaError
from ._netlist import Bits, Cell, Memory, Netlist, Port, Register

_BRANCH_CELLS = 5  # With less to skip, a mispredicted branch costs more than it saves.
_MACHINE_WORD = 64
_SELECT_BITS = 3

# fmt: off
_OPERATORS = {
    "pos": "{A}", "neg": "-{A}", "not": "~{A}", "logic_not": "!{A}",
    "reduce_and": "&{A}", "reduce_or": "|{A}", "reduce_bool": "|{A}", "reduce_xor": "^{A}",
    "and": "{A} & {B}", "or": "{A} | {B}", "xor": "{A} ^ {B}", "xnor": "{A} ~^ {B}",
    "logic_and": "{A} && {B}", "logic_or": "{A} || {B}",
    "add": "{A} + {B}", "sub": "{A} - {B}", "mul": "{A} * {B}", "div": "{A} / {B}", "mod": "{A} % {B}",
    "shl": "{A} << {B}", "sshl": "{A} <<< {B}", "shr": "{A} >> {B}", "sshr": "{A} >>> {B}",
    "lt": "{A} < {B}", "le": "{A} <= {B}", "gt": "{A} > {B}", "ge": "{A} >= {B}",
    "eq": "{A} == {B}", "ne": "{A} != {B}",
    "mux": "{S} ? {B} : {A}",
}
# fmt: on


class Writer:
    """Collects `lines`. A cell is written once in each branch that needs it."""

    def __init__(self, netlist: Netlist) -> None:
        self.lines: list[str] = []
        self.copies: set[Register] = set()  # Read from a copy, as they may already be updated.
        self._drivers = netlist.drivers
        self._known: set[Cell] = set()

    def forget(self) -> None:
        self._known, self.copies = set(), set()

    @contextmanager
    def branch(self, opening: str) -> Iterator[None]:
        known = set(self._known)
        self.lines.append(f"{opening} begin")
        yield
        self.lines.append("end")
        self._known = known

    def value(self, bits: Bits) -> str:
        """An expression for `bits`, after any statements that it needs."""
        for cell in self._cells(bits):
            self._write(cell)
        return self._concatenation(bits)

    def state_behind(self, bits: Bits) -> set[Register | Memory | Port]:
        """All that `bits` depend on within a clock."""
        cells = self._cone(bits, known=set())
        direct = [bits, *(pin for cell in cells for pin in cell.inputs.values())]
        drivers = {self._drivers[bit][0] for pin in direct for bit in pin if bit in self._drivers}
        memories = {cell.memory for cell in cells if cell.memory}
        return memories | {driver for driver in drivers if not isinstance(driver, Cell)}

    def _cells(self, bits: Iterable[int | str]) -> list[Cell]:
        drivers = dict.fromkeys(self._drivers[bit][0] for bit in bits if bit in self._drivers)
        return [driver for driver in drivers if isinstance(driver, Cell)]

    def _cone(self, bits: Bits, known: set[Cell]) -> dict[Cell, None]:
        found: dict[Cell, None] = {}
        stack = self._cells(bits)
        while stack:
            if (cell := stack.pop()) not in found and cell not in known:
                found[cell] = None
                stack += self._cells(bit for pin in cell.inputs.values() for bit in pin)
        return found

    def _write(self, cell: Cell) -> None:
        if cell in self._known:
            return
        if cell.type in ("mux", "pmux"):
            self._write_choice(cell)
        else:
            self.lines.append(f"{cell.name} = {self._operation(cell)};")
        self._known.add(cell)

    def _operation(self, cell: Cell) -> str:
        if cell.type == "shr" and len(cell.inputs["A"]) > _MACHINE_WORD and not cell.signed:
            distance = cell.inputs["B"]
            if sum(bit in self._drivers for bit in distance) <= _SELECT_BITS:
                return self._selected(cell.inputs["A"], distance, len(cell.output))
        pins = {pin: self.value(bits) for pin, bits in cell.inputs.items()}
        if cell.memory:
            return f"{cell.memory.name}[{pins['A']}]"
        if cell.type not in _OPERATORS:
            raise CglaError(f"the rtl link cannot run the unit's {cell.type} cell")
        pins |= {pin: f"$signed({pins[pin]})" for pin in cell.signed}
        return _OPERATORS[cell.type].format(**pins)

    def _selected(self, bits: Bits, distance: Bits, width: int) -> str:
        """One word of a wide value, which Verilator would find by shifting all of it."""
        if not distance:
            return self.value(bits[:width] or ("0",))
        *rest, top = distance
        shifted = bits[2 ** len(rest) :]
        if top not in self._drivers:
            return self._selected(shifted if top == "1" else bits, tuple(rest), width)
        high, low = (self._selected(each, tuple(rest), width) for each in (shifted, bits))
        return f"({self.value((top,))} ? {high} : {low})"

    def _write_choice(self, cell: Cell) -> None:
        width = len(cell.output)
        selects = [self.value((bit,)) for bit in cell.inputs["S"]]
        arms = [cell.inputs["B"][n * width :][:width] for n in range(len(selects))]
        arms.append(cell.inputs["A"])
        cones = [self._cone(arm, self._known) for arm in arms]
        shared = [each for each in cones[0] if all(each in cone for cone in cones)]
        if width <= _MACHINE_WORD and max(map(len, cones)) - len(shared) < _BRANCH_CELLS:
            *values, result = map(self.value, arms)
            for select, value in zip(selects, values, strict=True):
                result = f"{select} ? {value} : {result}"
            self.lines.append(f"{cell.name} = {result};")
            return
        inner = {each for one in shared for pin in one.inputs.values() for each in self._cells(pin)}
        for each in shared:
            if each not in inner:
                self._write(each)
        openings = [f"{'else ' * bool(n)}if ({select})" for n, select in enumerate(selects)]
        for opening, arm in zip([*openings, "else"], arms, strict=True):
            with self.branch(opening):
                self.lines.append(f"{cell.name} = {self.value(arm)};")

    def _concatenation(self, bits: Bits) -> str:
        parts, start = [], 0
        while start < len(bits):
            part, count = self._run(bits[start:])
            parts.append(part)
            start += count
        return f"{{{', '.join(reversed(parts))}}}"

    def _run(self, bits: Bits) -> tuple[str, int]:
        """The longest slice, repetition or constant that `bits` start with, and its length."""

        def length(matches: Iterable[bool]) -> int:
            return next((n for n, match in enumerate(matches) if not match), len(bits))

        if bits[0] not in self._drivers:
            count = length(bit not in self._drivers for bit in bits)
            return f"{count}'b{''.join('01'[bit == '1'] for bit in reversed(bits[:count]))}", count
        driver, first = self._drivers[bits[0]]
        name = f"{driver.name}_copy" if driver in self.copies else driver.name
        if (count := length(bit == bits[0] for bit in bits)) > 1:
            return f"{{{count}{{{name}[{first}]}}}}", count
        count = length(self._drivers.get(bit) == (driver, first + n) for n, bit in enumerate(bits))
        return f"{name}[{first + count - 1}:{first}]", count
