"""The LMM against two arrays, with the PE on one bank while the DMA is on the other."""

import numpy as np

from ...rtl._config import bank_words, beat_words
from ...rtl._isa import ADDRESS_BITS
from ..verification._operands import real_halves, words
from ._bench import Bench, bench_test

_ENABLES = ("pe_a_read", "pe_b_read", "pe_b_write", "read", "write")


class _Lmm:
    """The driver and the reference. Each method sets up an access for the next `clock`."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._beat = beat_words(bench.config)
        self._banks = np.zeros((2, bank_words(bench.config)), np.uint64)
        self._pool = words(bench.rng, 4096, real_halves(bench.trace))
        self._inputs: dict[str, int] = {}
        self._reads: dict[str, int] = {}

    async def start(self) -> None:
        """Fill both banks, which also reaches every row."""
        names = ("pe_bank", "pe_a_address", "pe_b_address", "read_bank", "read_address")
        self._bench.drive(**dict.fromkeys((*_ENABLES, *names), 0), pe_b_result=0)
        await self._bench.reset()
        for bank, row in np.ndindex(2, self._banks.shape[1] // self._beat):
            self.load(bank, row * self._beat)
            await self.clock()

    def load(self, bank: int, address: int) -> None:
        row = self._row(bank, address)
        row[:] = self._bench.rng.choice(self._pool, self._beat)
        data = int.from_bytes(row.tobytes(), "little")
        self._inputs |= {
            "write": 1,
            "write_bank": bank,
            "write_address": address,
            "write_data": data,
        }

    def drain(self, bank: int, address: int) -> None:
        self._inputs |= {"read": 1, "read_bank": bank, "read_address": address}
        self._reads["read_data"] = int.from_bytes(self._row(bank, address).tobytes(), "little")

    def read(self, port: str, bank: int, address: int) -> None:
        self._inputs |= {f"pe_{port}_read": 1, "pe_bank": bank, f"pe_{port}_address": address}
        self._reads[f"pe_{port}_word"] = int(self._banks[bank, address % self._banks.shape[1]])

    def store(self, bank: int, address: int) -> None:
        word = self._banks[bank, address % self._banks.shape[1]] = self._bench.rng.choice(
            self._pool
        )
        self._inputs |= {"pe_b_write": 1, "pe_bank": bank, "pe_b_address": address}
        self._inputs["pe_b_result"] = int(word)

    async def clock(self) -> None:
        self._bench.drive(**dict.fromkeys(_ENABLES, 0) | self._inputs)
        await self._bench.tick()
        for output, expected in self._reads.items():
            self._bench.check(output, self._bench.sample(output), expected, **self._inputs)
        self._inputs, self._reads = {}, {}

    def _row(self, bank: int, address: int) -> np.ndarray:
        return self._banks[bank, address % self._banks.shape[1] :][: self._beat]


@bench_test
async def all_ports_at_once(bench: Bench) -> None:
    lmm, rng = _Lmm(bench), bench.rng
    size, beat = bank_words(bench.config), beat_words(bench.config)
    busy_words = rng.integers(size, size=12)  # So that reads often meet recent writes.

    def address() -> int:
        word = rng.choice(busy_words) if rng.random() < 0.6 else rng.integers(size)
        return int(word + size * rng.integers(2**ADDRESS_BITS // size))

    await lmm.start()
    for _ in range(bench.scaled(5000)):
        bank, a, b = int(rng.integers(2)), address(), address()
        port_a, port_b, loads, drains = rng.random(4)
        if port_a < 0.8:
            lmm.read("a", bank, a)
        if port_b < 0.4:
            lmm.read("b", bank, b)
        elif port_b < 0.8 and (a - b) % size:  # The same word on both ports is undefined.
            lmm.store(bank, b)
        loaded, drained = address() // beat * beat, address() // beat * beat
        if drains < 0.5:
            lmm.drain(1 - bank, drained)
        if loads < 0.4 and (loaded - drained) % size:
            lmm.load(1 - bank, loaded)
        await lmm.clock()
