"""What every bench has: its clock, its seed and its scoreboard."""

import functools
import json
import logging
import warnings
import zlib
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, NoReturn

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, FallingEdge, Timer

from ...drivers import DeviceError
from ...drivers._recording import Trace
from ._settings import NOTES_FILE, Settings

PERIOD = 10  # Nanoseconds, which are also the simulator's steps.

Test = Callable[["Bench"], Coroutine[Any, Any, None]]


def now() -> int:
    """Clocks since the simulation began."""
    return int(get_sim_time("step")) // PERIOD


async def clocks(count: float) -> None:
    """Unlike `ClockCycles`, this does not wake Python at every edge."""
    await Timer(round(count * PERIOD), "step")


class Bench:
    """One test's view of the design. Its random numbers depend on the seed and its name alone."""

    def __init__(self, dut: Any, name: str) -> None:
        self.dut = dut
        self.settings = Settings.from_env()
        self.config = self.settings.config
        self.rng = np.random.default_rng([self.settings.seed, zlib.crc32(name.encode())])
        self.checks = 0
        self.notes: dict[str, Any] = {}  # For the process that started the simulator.

    @functools.cached_property
    def trace(self) -> Trace:
        return Trace.load(self.settings.trace)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.settings.scale))

    def drive(self, **values: int) -> None:
        for name, value in values.items():
            getattr(self.dut, name).value = int(value)

    def sample(self, name: str) -> int:
        return int(getattr(self.dut, name).value)

    async def tick(self) -> None:
        """Wait until mid-clock, when outputs have settled and inputs may change."""
        await FallingEdge(self.dut.clk)

    async def reset(self, *, length: int = 2) -> None:
        self.drive(rst=1)
        await ClockCycles(self.dut.clk, length)
        await self.tick()
        self.drive(rst=0)

    def check(self, what: str, actual: Any, expected: Any, **inputs: Any) -> None:
        """The scoreboard."""
        self.checks += 1
        if actual != expected:
            given = f", for {_shown(inputs)}" if inputs else ""
            self.fail(f"{what} is {_shown(actual)}, not {_shown(expected)}{given}")

    def fail(self, cause: str) -> NoReturn:
        raise AssertionError(f"{cause}, at clock {now()}; repeat with `{self.settings.command}`")


def bench_test(test: Test) -> Any:
    """Make a cocotb test that has a running clock, and notes what it has checked."""

    async def run(dut: Any) -> None:
        # cocotbext-axi logs every transfer, and uses calls that cocotb 2 deprecates.
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        bench = Bench(dut, test.__name__)
        bench.drive(rst=1)
        Clock(dut.clk, PERIOD, "step", impl="gpi").start(start_high=False)
        start = now()
        try:
            await test(bench)
        except (DeviceError, ValueError) as error:  # An X or Z raises ValueError.
            bench.fail(str(error))
        finally:
            counts = {"test": test.__name__, "checks": bench.checks, "clocks": now() - start}
            with Path(NOTES_FILE).open("a") as file:
                print(json.dumps(bench.notes | counts), file=file)

    run.__module__, run.__name__, run.__qualname__ = test.__module__, test.__name__, test.__name__
    return cocotb.test(run)


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name}={_shown(each)}" for name, each in value.items()) + "}"
    if type(value) is int or isinstance(value, np.unsignedinteger):
        return f"0x{value:X}" if value > 9 else str(value)
    return getattr(value, "name", str(value))
