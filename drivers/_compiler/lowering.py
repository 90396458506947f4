"""Splits a kernel's graph into passes of instructions that the PE's operand paths allow."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product

from ...rtl import _isa
from ...rtl._isa import Format, Op, Source, Swizzle
from . import nodes as graph
from .instructions import NOTHING, Argument, Instruction, Part, Pinned, Variable, Word
from .nodes import Array, Constant, Graph, Node, pass_of

_COMMUTING = {Op.FMA, Op.FNMA, Op.FMUL, Op.DOT, Op.AND, Op.OR, Op.XOR}
MOST_PINNED = 2  # Each takes a register from every pass.


@dataclass(frozen=True)
class Lowered:
    passes: dict[int, list[Instruction]]
    outputs: list[Array]
    temporaries: list[Array]  # They carry values from one pass to a later one, in the LMM.


def lower(
    kernel: Graph,
    phases: dict[Node, int],
    pinned: dict[int, int],
    *,
    shared: Collection[str] = (),
    resumable: bool = False,
    most_pinned: int = MOST_PINNED,
) -> Lowered:
    """`pinned` has the registers of constants, by their bits, and may gain more.

    Both halves of the PE read the same element of the `shared` arrays, two to a word. A
    `resumable` pass can take a row in several EXECs, so it leaves the `clear` flag alone.
    """
    return _Lowering(kernel, phases, pinned, shared, resumable, most_pinned).result


class _Lowering:
    def __init__(
        self,
        kernel: Graph,
        phases: dict[Node, int],
        pinned: dict[int, int],
        shared: Collection[str],
        resumable: bool,
        most_pinned: int,
    ) -> None:
        nodes = list(phases)
        self._origin = kernel.origin
        self._numbers = {node: number for number, node in enumerate(nodes)}
        self._phases = phases
        self._pinned = pinned
        self._most_pinned = most_pinned
        self._shared = shared
        self._resumable = resumable
        self._passes: dict[int, list[Instruction]] = defaultdict(list)
        self._homes: dict[Node, Instruction | Variable] = {}
        self._spills: dict[Node, Array] = {}
        self._receipts: dict[int, Instruction] = {}

        for node in nodes:
            self._define(node)
        carries = [node for node in nodes if isinstance(node, graph.Carry)]
        for carry in carries:
            self._close(carry)
        outputs = []
        for name, node in zip(kernel.output_names, kernel.outputs, strict=True):
            outputs.append(Array(name, self._phases[node] % 2))
            self._store(node, outputs[-1])
        # Fetching a first value may add a reader of another recurrence.
        initials = [self._argument(carry.initial, phases[carry]) for carry in carries]
        for carry, initial in zip(carries, initials, strict=True):
            self._start(carry, initial)
        passes = dict(sorted(self._passes.items()))
        if list(passes) == [0] and all(each.part == Part.PROLOGUE for each in passes[0]):
            for each in passes[0]:
                each.part = Part.BODY  # Every pass needs one.
        self.result = Lowered(passes, outputs, list(self._spills.values()))

    def _define(self, node: Node) -> None:
        phase = self._phases[node]
        match node:
            case graph.Compute():
                a, b, c = (self._argument(operand, phase) for operand in (node.a, node.b, node.c))
                self._homes[node] = self._legal(node.op, phase, node.origin, a, b, c)
            case graph.Lookup():
                index = self._in_register(self._argument(node.index, phase), phase, node.origin)
                a, b = Argument(Source.PORT_A), Argument(Source.PORT_B)
                merge = self._emit(Op.MERGE, phase, node.origin, a, b)
                merge.table, merge.index = node.table, index
                self._homes[node] = merge
            case graph.Upstream():
                send = self._move(self._argument(node.source, phase), phase, node.origin)
                send.send = True
                if phase in self._receipts:  # A column has one line register.
                    send.after.append((self._receipts[phase], 1))
                receipt = self._move(Argument(Source.LINE), phase, node.origin)
                receipt.after.append((send, _isa.OPERAND_LATENCY))
                self._homes[node] = self._receipts[phase] = receipt
            case graph.Carry():
                self._homes[node] = Variable(node.origin)

    def _argument(self, node: Node, phase: int) -> Argument:
        """How an instruction in `phase` reads `node`."""
        home_phase = self._phases[node]
        match node:
            case Constant():
                return Argument(node)
            case graph.Read() if node.array.name in self._shared:
                index, half = divmod(node.element, 2)
                return Argument(Word(node.array, index), (Swizzle.LOW, Swizzle.HIGH)[half])
            case graph.Read():
                return Argument(Word(node.array, node.element))
            case graph.Converted():
                source = self._argument(node.source, phase)
                if source.format != Format.RAW:
                    source = Argument(self._move(source, phase, self._origin))
                return replace(source, format=node.format)
            case graph.Last() if self._phases[node.source] % 2 == 0:
                return self._argument(node.source, phase)
            case graph.Last() if pass_of(home_phase) == pass_of(phase):
                return Argument(self._instruction(node.source))
        if pass_of(home_phase) == pass_of(phase):
            return Argument(self._homes[node])
        if node not in self._spills:
            self._spills[node] = Array(f"temporary {self._numbers[node]}", home_phase % 2)
            self._store(node, self._spills[node])
        return Argument(Word(self._spills[node]))

    def _instruction(self, node: Node) -> Instruction:
        """An instruction, in the node's own phase, whose result is `node`."""
        phase = self._phases[node]
        argument = self._argument(node, phase)
        if argument.is_plain and isinstance(argument.source, Instruction):
            return argument.source
        return self._move(argument, phase, self._origin)

    def _store(self, node: Node, array: Array) -> None:
        writer = self._instruction(node)
        if writer.store or writer.table:
            writer = self._move(Argument(writer), self._phases[node], writer.origin)
        writer.store = Word(array)

    def _close(self, carry: graph.Carry) -> None:
        """Make the update write the recurrence's register."""
        assert carry.update is not None
        phase = self._phases[carry]
        argument = self._argument(carry.update, phase)
        update = argument.source
        if not (
            isinstance(update, Instruction)
            and update.part == Part.BODY
            and update.variable is None
            and argument.is_plain
        ):
            update = self._move(argument, phase, carry.origin)
        update.variable = self._variable(carry)

    def _start(self, carry: graph.Carry, initial: Argument) -> None:
        """Order the readers of the old value before the update, and give it its first value."""
        phase, variable = self._phases[carry], self._variable(carry)
        instructions = self._passes[pass_of(phase)]
        update = next(each for each in instructions if each.variable is variable)
        readers = [each for each in instructions if any(u is variable for u, _ in each.uses)]
        late = [each for each in readers if each is not update and update in _ancestors(each)]
        readers = [each for each in readers if each not in late]
        if late:  # They need the new value as well.
            readers.append(copy := self._move(Argument(variable), phase, carry.origin))
            for reader, name in product(late, ("a", "b", "c", "index")):
                if getattr(reader, name).source is variable:
                    setattr(reader, name, replace(getattr(reader, name), source=copy))
        update.after += ((reader, 1) for reader in readers if reader is not update)
        ages = {age for reader in readers for use, age in reader.uses if use is variable}
        can_clear = ages <= {_isa.ADDEND_LATENCY} and not self._resumable
        variable.cleared = can_clear and carry.initial == graph.ZERO
        if not variable.cleared:
            start = self._move(initial, phase, carry.origin)
            start.variable = variable
            for each in _ancestors(start):
                each.part = Part.PROLOGUE

    def _variable(self, carry: graph.Carry) -> Variable:
        variable = self._homes[carry]
        assert isinstance(variable, Variable)
        return variable

    def _legal(self, op: Op, phase: int, origin: str, *arguments: Argument) -> Instruction:
        """Emit `op`, after moves for what one step cannot fetch or convert."""
        a, b, c = arguments

        def moved(argument: Argument) -> Argument:
            return Argument(self._move(argument, phase, origin))

        if b.format == Format.INT32 and a.format != Format.INT32 and op in _COMMUTING:
            a, b = b, a
        if not c.is_plain and a.is_plain and op in (Op.FADD, Op.ADD, Op.FMAX, Op.FMIN):
            a, c = c, a
        if b.format == Format.INT32:
            b = moved(b)
        if not c.is_plain or len({x.source for x in (a, b, c) if isinstance(x.source, Word)}) > 2:
            c = moved(c)

        legal, immediate = [], None
        for argument in (a, b, c):
            constant = argument.source
            if isinstance(constant, Constant) and constant.bits:
                immediate = immediate or constant
                if constant != immediate:
                    argument = self._pin(argument, constant) or moved(argument)
            legal.append(argument)
        return self._emit(op, phase, origin, *legal)

    def _pin(self, argument: Argument, constant: Constant) -> Argument | None:
        if constant.bits not in self._pinned:
            if len(self._pinned) == self._most_pinned:
                return None
            self._pinned[constant.bits] = _isa.REGISTERS - 1 - len(self._pinned)
        return replace(argument, source=Pinned(self._pinned[constant.bits]))

    def _in_register(self, argument: Argument, phase: int, origin: str) -> Argument:
        if argument.is_plain and isinstance(argument.source, Instruction | Variable):
            return argument
        return Argument(self._move(argument, phase, origin))

    def _move(self, argument: Argument, phase: int, origin: str) -> Instruction:
        return self._emit(Op.ADD, phase, origin, argument)

    def _emit(self, op: Op, phase: int, origin: str, *arguments: Argument) -> Instruction:
        part = Part.BODY if phase % 2 else Part.EPILOGUE if phase else Part.PROLOGUE
        instruction = Instruction(op, part, origin)
        instruction.a, instruction.b, instruction.c = (*arguments, NOTHING, NOTHING)[:3]
        self._passes[pass_of(phase)].append(instruction)
        return instruction


def _ancestors(instruction: Instruction) -> set[Instruction]:
    found, stack = set(), [instruction]
    while stack:
        if (current := stack.pop()) not in found:
            found.add(current)
            stack += [needed for needed, _ in current.needs]
    return found
