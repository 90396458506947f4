"""The top as a `Link`, for blocking code that a testbench runs under `cocotb.task.bridge`."""

from collections.abc import Coroutine, Mapping
from typing import Any, Self

import numpy as np
from cocotb.task import resume
from cocotb.triggers import SimTimeoutError, with_timeout
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiResp

from ...drivers import DeviceError, Link
from ...drivers._runtime import unpack
from ...rtl._register_map import LANE_BYTES, Register, Status
from ...rtl._top import manager_names
from .._native import MEMORY_BYTES
from ._bench import PERIOD, Bench, clocks, now
from ._memory import BusMemory, throttle

_POLL_CLOCKS = 64
_PATIENCE_CLOCKS = 10_000  # For one register.


class TopLink(Link):
    def __init__(self, bench: Bench, *, memory_bytes: int = MEMORY_BYTES) -> None:
        dut = bench.dut
        self._bench = bench
        self._bytes = np.zeros(memory_bytes, np.uint8)
        self.memory = range(memory_bytes)
        self.host: Any = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
        names = manager_names(bench.config.lanes)
        self.memories = [BusMemory(bench, name, self._bytes) for name in names]
        bench.drive(s_axil_awaddr=0, s_axil_araddr=0, s_axil_wdata=0, s_axil_wstrb=0)

    @classmethod
    def open(cls, options: Mapping[str, Any], port: str | None) -> Self:
        raise ValueError("only a testbench can open this link; use the backend cocotb")

    async def reset(self, *, length: int = 2) -> None:
        await self._bench.reset(length=length)
        for memory in self.memories:
            memory.restart()

    def misbehave(self) -> None:
        """Choose new back-pressure, idle cycles and latency for every channel."""
        write, read = self.host.write_if, self.host.read_if
        channels = write.aw_channel, write.w_channel, write.b_channel
        throttle((*channels, read.ar_channel, read.r_channel), self._bench.rng)
        for memory in self.memories:
            memory.misbehave()

    async def read(self, address: int) -> int:
        answer = await self._answered(self.host.read(address, 4), address)
        return int.from_bytes(answer.data, "little")

    async def write(self, address: int, value: int, size: int = 4) -> None:
        await self._answered(self.host.write(address, value.to_bytes(size, "little")), address)

    def read_register(self, address: int) -> int:
        return resume(self.read)(address)

    def write_register(self, address: int, value: int) -> None:
        resume(self.write)(address, value)

    def read_memory(self, address: int, size: int) -> np.ndarray:
        if address < 0 or address + size > len(self.memory):
            raise DeviceError(f"{size} bytes at 0x{address:X} are outside device memory")
        return self._bytes[address : address + size]

    def write_memory(self, address: int, data: np.ndarray) -> None:
        self.read_memory(address, data.size)[:] = data

    def wait(self, clocks: int) -> None:
        self.run(clocks)

    def run(self, clocks: int) -> bool:
        """Whether a lane is still busy after `clocks` more."""
        return resume(self._poll)(clocks)

    def close(self) -> None:
        """The simulation ends with its testbench."""

    async def _poll(self, most_clocks: int) -> bool:
        end = now() + most_clocks
        for lane in range(self._bench.config.lanes):
            while unpack(Status, await self.read(lane * LANE_BYTES + Register.STATUS))["busy"]:
                if now() >= end:
                    return True
                await clocks(_POLL_CLOCKS)
        return False

    async def _answered(self, access: Coroutine[Any, Any, Any], address: int) -> Any:
        try:
            answer = await with_timeout(access, _PATIENCE_CLOCKS * PERIOD, "step")
        except SimTimeoutError:
            raise DeviceError(f"the lane does not answer at register 0x{address:X}") from None
        if answer is None:
            raise DeviceError(f"the lane was reset during an access to register 0x{address:X}")
        if answer.resp != AxiResp.OKAY:
            raise DeviceError(f"no lane has a register at 0x{address:X}: {answer.resp.name}")
        return answer
