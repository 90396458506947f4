import pytest
from cgla.drivers import DeviceError
from cgla.drivers._runtime import Lanes
from cgla.rtl import Config
from cgla.rtl._isa import Fault
from cgla.rtl._register_map import IDENTITY, LANE_BYTES, Counter, Register, encode_config

LISTS = [(0, 5), (160, 5)]


class Frozen:
    """A link to two lanes whose registers show what a test gives them."""

    def __init__(self, *lanes):
        shown = {Register.IDENTITY: IDENTITY, Register.CONFIG: encode_config(Config(lanes=2))}
        self._lanes = [shown | {Register.COMMAND: 5} | each for each in lanes]

    def read_register(self, address):
        return self._lanes[address // LANE_BYTES].get(address % LANE_BYTES, 0)

    def write_register(self, address, value):
        pass

    def wait(self, clocks):
        pass


def test_the_time_between_rings_is_not_counted():
    early = {Counter.CYCLES: 9000, Counter.WAITS: 8600, Counter.LOAD: 1, Counter.OPS: 10}
    late = {Counter.CYCLES: 1000, Counter.WAITS: 300, Counter.LOAD: 2, Counter.OPS: 20}
    counters = Lanes(Frozen(early, late)).run(LISTS, 10_000)
    assert (counters.cycles, counters.phases["load"], counters.ops) == (1000, 2, 30)


def test_without_a_sync_the_slowest_lane_counts():
    link = Frozen({Counter.CYCLES: 70}, {Counter.CYCLES: 5, Counter.CYCLES + 4: 1})
    assert Lanes(link).run(LISTS, 2**33).cycles == 2**32 + 5


def test_a_fault_is_reported_before_the_wait_that_it_causes():
    waiting, faulty = {Register.STATUS: 1}, {Register.STATUS: Fault.BAD_FIELD << 1}
    with pytest.raises(DeviceError, match="lane 1 stopped at command 5: a count"):
        Lanes(Frozen(waiting, faulty)).run(LISTS, 100)
    with pytest.raises(DeviceError, match="lane 0 timed out at command 5, after 100 clocks"):
        Lanes(Frozen(waiting, {})).run(LISTS, 100)


def test_an_older_bitstream_is_refused():
    with pytest.raises(DeviceError, match=r"ISA version 1, .* rebuild it"):
        Lanes(Frozen({Register.IDENTITY: IDENTITY & ~0xFFFF | 1}))
