"""The DMA under back-pressure, idle cycles, latency and errors. The bench plays the line."""

from collections import deque

import numpy as np
from cocotbext.axi import AxiResp

from ...drivers._runtime import pack, unpack
from ...rtl._config import bank_words, beat_words
from ...rtl._isa import Fault, Opcode, Transfer
from ...rtl._line import Action, Beat
from ..verification._operands import real_halves
from ..verification._program import MEMORY_BYTES, Fields
from ..verification._random_programs import RandomProgram
from ._bench import Bench, bench_test
from ._memory import BusMemory

_FETCH = 0  # Any opcode that is not a transfer's.
_ACTIONS = {
    Opcode.CONF: Action.PROGRAM,
    Opcode.REGV: Action.REGISTER,
    Opcode.LOAD: Action.WRITE,
    Opcode.DRAIN: Action.READ,
}
_WORD_MASK = 2**64 - 1


class _Rig:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._bytes = np.zeros(MEMORY_BYTES, np.uint8)
        self._real = real_halves(bench.trace)
        self.memory = BusMemory(bench, "axi", self._bytes)

    async def reset(self) -> None:
        self._bench.drive(start=0, transfer=0, tail_beat=0, tail_data=0)
        await self._bench.reset()
        self.memory.restart()
        outputs = ("busy", "fault", "axi_arvalid", "axi_awvalid", "axi_wvalid")
        actual = {name: self._bench.sample(name) for name in outputs}
        self._bench.check("the DMA after a reset", actual, dict.fromkeys(outputs, 0))

    def prepare(self, opcode: int) -> Fields:
        """A random transfer, with its buffer and guards in memory."""
        config, rng = self._bench.config, self._bench.rng
        builder = RandomProgram(config, rng, self._real)
        is_long = opcode in (Opcode.LOAD, Opcode.DRAIN) and rng.random() < 0.2
        within = range(min(bank_words(config), 2048)) if is_long else range(32)
        builder.add_transfer(Opcode(opcode or Opcode.LOAD), within)
        program = builder.build()
        self._area = self._bytes[program.base :][: program.image.size]
        self._area[:] = program.image
        self._base, self._guarded = program.base, program.image.copy()
        self._transfer = program.commands[0] | {"opcode": opcode}
        self.memory.misbehave()
        return self._transfer

    async def run(self, fault: Fault = Fault.NONE) -> None:
        bench, transfer = self._bench, self._transfer
        start, size = transfer["address"] - self._base, 8 * transfer["words"]
        buffer = self._guarded[start : start + size]
        if transfer["opcode"] == Opcode.DRAIN:
            buffer[:] = np.frombuffer(bench.rng.bytes(size), np.uint8)
        expected = _beats(transfer, buffer, beat_words(bench.config))
        seen = await self.play(100 * transfer["words"] + 1000, [beat["data"] for beat in expected])
        ending = {"busy": bench.sample("busy"), "fault": bench.sample("fault")}
        bench.check("the DMA", ending, {"busy": 0, "fault": fault}, **transfer)
        bench.check("the bus's being idle", self.memory.is_idle, True, **transfer)
        bench.check("the number of beats", len(seen), len(expected), **transfer)
        if fault:
            buffer[:] = self._area[start : start + size]  # It is unspecified; the guards are not.
        else:
            for number, (beat, wanted) in enumerate(zip(seen, expected, strict=True)):
                bench.check(f"beat {number}", beat, wanted, **transfer)
        at = int((self._area != self._guarded).argmax())
        bench.check(f"byte 0x{self._base + at:X}", self._area[at], self._guarded[at], **transfer)

    async def play(self, most_clocks: int, drained: list[int]) -> list[Fields]:
        """Start the transfer, and return its beats. Reads take their data from `drained`."""
        bench, seen = self._bench, []
        line = deque([(0, 0)] * (bench.config.units + 1))
        awaiting_data: Fields = {}
        left = 3  # The last beat leaves the head after `busy` falls.
        await bench.tick()
        bench.drive(start=1, transfer=pack(Transfer, self._transfer))
        for _ in range(most_clocks):
            await bench.tick()
            if awaiting_data:
                mask = -1 if awaiting_data["action"] == Action.WRITE else _WORD_MASK
                awaiting_data["data"], awaiting_data = bench.sample("head_data") & mask, {}
            if bench.sample("fetched_valid"):
                seen.append({"data": bench.sample("fetched_payload")})
            head, data = bench.sample("head_beat"), 0
            if (beat := unpack(Beat, head))["action"] == Action.READ:
                data = beat["data"] = drained[len(seen) % len(drained)]
            elif beat["action"]:
                awaiting_data = beat
            seen += [beat] if beat["action"] else []
            line.append((head, data))
            bench.drive(start=0, tail_data=line.popleft()[1], tail_beat=line[0][0])
            if not (left := left - (not bench.sample("busy"))):
                break
        return seen


def _beats(transfer: Fields, buffer: np.ndarray, beat_words: int) -> list[Fields]:
    """The reference: what `Transfer` says goes down the line."""
    stride = 1 if transfer["opcode"] in (Opcode.CONF, Opcode.REGV) else beat_words
    beats = []
    for word in range(0, transfer["words"], stride):
        beat = {"data": int.from_bytes(buffer[8 * word :][: 8 * stride].tobytes(), "little")}
        if transfer["opcode"] != _FETCH:
            chunk, position = divmod(word, transfer["chunk"])
            first_unit = transfer["first_unit"] + chunk * transfer["span"]
            beat |= {
                "action": _ACTIONS[transfer["opcode"]],
                "bank": transfer["bank"],
                "address": transfer["offset"] + position,
                "first_unit": first_unit,
                "last_unit": first_unit + transfer["span"] - 1,
            }
        beats.append(beat)
    return beats


def _opcodes(count: int) -> list[int]:
    cycle = (Opcode.DRAIN, Opcode.LOAD, Opcode.CONF, _FETCH, Opcode.DRAIN, Opcode.REGV)
    return [cycle[n % len(cycle)] for n in range(count)]


@bench_test
async def rough_bus(bench: Bench) -> None:
    rig = _Rig(bench)
    await rig.reset()
    for opcode in _opcodes(bench.scaled(60)):
        rig.prepare(opcode)
        await rig.run()


@bench_test
async def bus_errors(bench: Bench) -> None:
    rig = _Rig(bench)
    await rig.reset()
    for opcode in _opcodes(bench.scaled(12) + 1):
        for response in (AxiResp.SLVERR, AxiResp.DECERR):
            transfer = rig.prepare(opcode)
            rig.memory.fail_once_in(transfer["address"], 8 * transfer["words"], response)
            await rig.run(Fault[f"{'WRITE' if opcode == Opcode.DRAIN else 'READ'}_{response.name}"])
        rig.prepare(opcode)
        await rig.run()


@bench_test
async def reset_in_mid_transfer(bench: Bench) -> None:
    rig = _Rig(bench)
    await rig.reset()
    for opcode in _opcodes(bench.scaled(18) + 1):
        words = rig.prepare(opcode)["words"]
        await rig.play(int(bench.rng.integers(1, words // beat_words(bench.config) + 4)), [0])
        await rig.reset()
        rig.prepare(opcode)
        await rig.run()
