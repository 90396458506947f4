import os
import signal
from pathlib import Path

import numpy as np
import pytest
from cgla.drivers import Device, DeviceError, open_device
from cgla.rtl import Config
from cgla.sim._cocotb.bench_runner import SMALL_LANE
from cgla.sim._cocotb.link import CocotbLink

RNG = np.random.default_rng(0)
W = RNG.normal(size=(9, 30)).astype(np.float16)
X = RNG.normal(size=(5, 30)).astype(np.float32)


def simulators():
    """The children of this process that run a compiled bench."""
    children = Path("/proc/thread-self/children").read_text().split()
    return [int(pid) for pid in children if "verilated" in Path(f"/proc/{pid}/cmdline").read_text()]


def assert_it_is_like_the_model(device):
    with open_device("model", **device.config.as_dict()) as model:
        assert device.matmul(W, X, "f16").tobytes() == model.matmul(W, X, "f16").tobytes()
        assert device.counters == model.counters


def test_it_gives_the_models_bits_and_counters_and_leaves_no_process():
    with open_device("cocotb", **SMALL_LANE.as_dict()) as device:
        assert_it_is_like_the_model(device)
        assert len(simulators()) == 1
    assert simulators() == []


@pytest.mark.slow
def test_two_lanes_work_behind_the_decoder():
    config = Config(lanes=2, units=4, lmm_kb=8, bus_bits=128, features=())
    link = CocotbLink(config, simulator="icarus")
    with Device(link, "cocotb") as device:
        assert_it_is_like_the_model(device)
        with pytest.raises(DeviceError, match="no lane has a register at 0x200: DECERR"):
            link.read_register(0x200)
        with pytest.raises(DeviceError, match="outside device memory"):
            link.read_memory(link.memory.stop, 1)


def test_a_simulator_that_dies_is_a_device_error():
    with open_device("cocotb", **SMALL_LANE.as_dict()) as device:
        os.kill(simulators()[0], signal.SIGKILL)
        with pytest.raises(DeviceError, match="the simulator ended"):
            device.matmul(W, X, "f16")


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="no port"):
        open_device("cocotb", port="/dev/null")
    with pytest.raises(ValueError, match="one of icarus, verilator"):
        CocotbLink(SMALL_LANE, simulator="questa")
