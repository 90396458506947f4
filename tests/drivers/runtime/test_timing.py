import dataclasses
from contextlib import closing

import numpy as np
import pytest
from cgla.drivers._runtime import Lanes, MemorySpeed, as_bytes, time_lists
from cgla.rtl import Config
from cgla.rtl._isa import Element, Fault, Op, Opcode
from cgla.rtl._register_map import LANE_BYTES, Counter, Register
from cgla.sim._cocotb import CocotbLink
from cgla.sim._model import ModelLink
from cgla.sim._rtl import RtlLink
from cgla.sim.verification._program import Builder, dimension
from cgla.sim.verification._sessions import SPEEDS
from lanes import SMALL, TINY

WIDE, PAIR = Config(**SMALL), Config(**TINY, lanes=2)
IDEAL = MemorySpeed()
STOP = 2  # In CONTROL.


def builder(config=WIDE):
    lanes = Builder(config, np.random.default_rng(0))
    lanes.base = 0x1000
    return lanes


def words(commands):
    return as_bytes((each.encoded() for each in commands), 32).view(np.uint32).reshape(-1, 8)


def timed(lanes, speed=IDEAL):
    return time_lists([words(each) for each in lanes.lists.values()], lanes.config, speed)


def clocks_of_runs(opcode, size, stride, address=0, speed=IDEAL, **fields):
    """What each of a thousand more runs costs."""
    cycles = []
    for repeats in (1, 2):
        lanes = builder()
        lanes.transfer(opcode, address, size, dimension(1000, stride), dimension(repeats), **fields)
        cycles.append(timed(lanes, speed).counters.cycles)
    return (cycles[1] - cycles[0]) / 1000


def driver_counters(link, program):
    lanes = Lanes(link)
    link.write_memory(program.base, program.image)
    lists = [(address, len(commands)) for address, commands in program.lists.values()]
    return lanes.run(lists, program.most_clocks)


def uneven_lists():
    """Two lanes that take turns to wait, with lists of very different lengths."""
    lanes = builder(PAIR)
    lanes.synchronise()
    for _ in range(20):
        lanes.transfer(Opcode.LOAD, lanes.stale(40, 1), 40)
    lanes.synchronise()
    lanes.lane = 1
    lanes.transfer(Opcode.DRAIN, lanes.stale(1024), 1024)
    lanes.synchronise()
    return lanes


@pytest.mark.parametrize("opcode", [Opcode.LOAD, Opcode.DRAIN])
def test_runs_go_back_to_back(opcode):
    assert clocks_of_runs(opcode, 32, 32) == clocks_of_runs(opcode, 4, 64) == 1
    assert clocks_of_runs(opcode, 384, 384) == 12
    assert clocks_of_runs(opcode, 384, 384, address=5) == 13
    assert clocks_of_runs(opcode, 384, 384, offset=1) == 13
    assert clocks_of_runs(opcode, 64, 64, element=Element.BYTE) == 8


@pytest.mark.parametrize("opcode", [Opcode.LOAD, Opcode.DRAIN])
def test_slow_memory_sets_the_rate(opcode):
    rate = clocks_of_runs(opcode, 64, 64, speed=MemorySpeed(2.5, 100))
    assert rate == pytest.approx(64 / 2.5, abs=0.002)


def test_a_broadcast_costs_one_load_and_zeros_cost_no_memory():
    assert clocks_of_runs(Opcode.LOAD, 64, 64, shared=1, span=4) == 2
    assert clocks_of_runs(Opcode.LOAD, 64, 64, speed=MemorySpeed(1), element=Element.ZERO) == 2


@pytest.mark.parametrize("opcode", [Opcode.LOAD, Opcode.DRAIN])
def test_successive_transfers_and_fetches_hide_the_latency(opcode):
    lanes, commands, beats = builder(), 80, 16
    for _ in range(commands):
        lanes.transfer(opcode, 0, 32 * beats)
    on_the_bus = commands * (beats + 1)
    assert on_the_bus < timed(lanes, MemorySpeed(latency=100)).counters.cycles < on_the_bus + 250


def test_execs_follow_closely_and_count_their_setup_apart():
    lanes = builder()
    for _ in range(3):
        lanes.execute((0, 2, 2, 5, 5), [10])
    timing = timed(lanes)
    assert np.diff(timing.spans[0][:, 0]).tolist() == [4 * 32 + 11] * 2
    assert timing.counters.phases["regv"] == 3 * 4 * 2


def test_only_an_exec_on_its_own_bank_holds_up_a_load():
    stalls = []
    for bank in (0, 1):
        lanes = builder()
        lanes.execute((0, 0, 0, 1, 1), [100], bank=1)
        lanes.transfer(Opcode.LOAD, 0, 32, bank=bank)
        stalls.append(timed(lanes).counters.stalls)
    assert stalls[0] == 0 and stalls[1] > 400


@pytest.mark.parametrize("opcode", [Opcode.LOAD, Opcode.DRAIN])
@pytest.mark.parametrize("speed", [IDEAL, MemorySpeed(11.7, 3)])
def test_the_rtl_takes_no_longer_where_bursts_are_split(opcode, speed):
    lanes, measured = builder(), set()
    with closing(RtlLink(WIDE, memory_bytes=1 << 20)) as link:
        link.simulate_memory(speed)
        for address in range(0x10000 - 128 + 9, 0x10000 + 64, 32):
            lanes.lists.clear()
            lanes.transfer(opcode, address, 50, dimension(40, 2048))
            lanes.transfer(opcode, address, 5000, dimension(2))
            measured.add(driver_counters(link, lanes.build(speed=speed)).cycles)
    assert measured == {timed(lanes, speed).counters.cycles}


@pytest.mark.parametrize("config", [WIDE, PAIR])
def test_time_lists_gives_the_counters_that_the_driver_reads(config):
    rng = np.random.default_rng(0)
    with closing(ModelLink(config)) as link:
        for speed in SPEEDS:
            lanes = builder(config)
            lanes.synchronise()
            for _ in range(3):
                for lanes.lane in rng.integers(config.lanes, size=12).tolist():
                    size, count, bank = rng.integers((1, 1, 0), (200, 90, 2)).tolist()
                    opcode = (Opcode.LOAD, Opcode.DRAIN)[rng.integers(2)]
                    lanes.transfer(opcode, lanes.stale(size, 1), size, dimension(count), bank=bank)
                    lanes.execute((0, 1, 1, 2, 2), [size], bank=count % 2)
                lanes.synchronise()
            link.simulate_memory(speed)
            counters, timing = driver_counters(link, lanes.build(speed=speed)), timed(lanes, speed)
            assert timing.counters == dataclasses.replace(counters, ops=0)
            for spans, ends in zip(timing.spans, timing.ends, strict=True):
                assert (spans.sum(axis=1) <= ends).all() and (ends[1:] >= ends[:-1]).all()
                assert ends[-1] < counters.cycles


def test_the_spans_add_up_to_the_phases():
    lanes = builder()
    lanes.configure([{"op": Op.ADD}])
    for opcode in (Opcode.LOAD, Opcode.LOAD, Opcode.DRAIN, Opcode.DRAIN):
        lanes.transfer(opcode, 3, 100, dimension(70, 101))
    timing = timed(lanes)
    lengths, phases = timing.spans[0][:, 1], timing.counters.phases
    assert [lengths[0], lengths[1:3].sum(), lengths[3:].sum()] == [
        phases[name] for name in ("conf", "load", "drain")
    ]


def test_working_lanes_share_the_bandwidth():
    cycles = []
    for working in (1, 2):
        lanes = builder(PAIR)
        for lanes.lane in range(working):
            lanes.transfer(Opcode.LOAD, 0, 4000)
        cycles.append(timed(lanes, MemorySpeed(1)).counters.cycles)
    assert cycles[1] - cycles[0] == 4000 + 32


def test_a_sync_that_a_lane_never_meets_times_out_and_can_be_stopped():
    lanes = uneven_lists()
    lanes.lists[1].pop()
    with pytest.raises(ValueError, match="SYNC would wait for ever"):
        timed(lanes)
    with closing(ModelLink(PAIR)) as link:
        lanes.build().ring(link)
        link.wait(10**9)
        assert [link.read_register(n * LANE_BYTES + Register.STATUS) for n in (0, 1)] == [1, 0]
        link.write_register(Register.CONTROL, STOP)
        link.wait(100)
        assert link.read_register(Register.STATUS) == Fault.STOPPED << 1


def test_short_waits_change_no_clock():
    lanes = uneven_lists()
    with closing(ModelLink(PAIR)) as link:
        lanes.build().ring(link)
        for _ in range(200):
            link.wait(7)
        assert link.read_register(Counter.CYCLES) == timed(lanes).counters.cycles


@pytest.mark.slow
def test_the_top_takes_the_same_clocks_although_its_lanes_are_rung_in_turn():
    lanes = uneven_lists()
    with closing(CocotbLink(PAIR)) as link:
        assert driver_counters(link, lanes.build()) == timed(lanes).counters
        first, second = (link.read_register(n * LANE_BYTES + Counter.CYCLES) for n in (0, 1))
    assert first > second


@pytest.mark.parametrize(
    "speed",
    [MemorySpeed(0), MemorySpeed(np.nan), MemorySpeed(latency=-1), MemorySpeed(latency=2.5)],
)
def test_an_impossible_memory_is_refused(speed):
    with closing(ModelLink(WIDE)) as link:
        with pytest.raises(ValueError, match="memory"):
            link.simulate_memory(speed)
        assert link.memory_speed == IDEAL
