import dataclasses
from contextlib import closing, contextmanager

import numpy as np
import pytest
from cgla.drivers import DeviceError
from cgla.rtl import Config
from cgla.rtl._isa import Access, Fault, Format, Op, Opcode, Source, Swizzle
from cgla.sim._cocotb.bench_runner import SMALL_LANE
from cgla.sim._model.link import ModelLink
from cgla.sim._rtl.links import RtlLink
from cgla.sim.verification._bad_programs import bad_programs
from cgla.sim.verification._program import MEMORY_BYTES
from cgla.sim.verification._random_programs import RandomProgram
from cgla.sim.verification._sessions import compare, endurance, long_programs, session

SESSION = 100  # Programs.
QUICK = {"small": SMALL_LANE, "wide": Config(units=4)}
ALL = {
    "small": (SMALL_LANE, 4000),
    "wide": (Config(units=4), 4000),
    "odd": (Config(lanes=2, units=5, lmm_kb=256, bus_bits=128, features=("bits",)), 1800),
    "default": (Config(), 200),
}


@contextmanager
def links(config, kinds=(RtlLink, ModelLink)):
    with (
        closing(kinds[0](config, memory_bytes=MEMORY_BYTES)) as first,
        closing(kinds[1](config, memory_bytes=MEMORY_BYTES)) as second,
    ):
        yield first, second


def run_session(config, seed):
    """Every fault first, so that the programs also show the lane working after them."""
    rng, lane = np.random.default_rng(seed), seed % config.lanes
    faults = bad_programs(lambda: RandomProgram(config, rng))
    programs = [*session(config, rng, SESSION), RandomProgram(config, rng).drain_all()]
    with links(config) as pair:
        try:
            compare(faults, *pair, lane=lane)
            return compare(programs, *pair, lane=lane) - 2
        except DeviceError as error:
            pytest.fail(f"with seed {seed}, {error}")


@pytest.mark.parametrize("name", QUICK)
def test_rtl_and_model_agree(name):
    assert sum(run_session(QUICK[name], seed) for seed in range(3)) == 3 * SESSION


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ALL)
def test_rtl_and_model_agree_on_ten_thousand_programs(name):
    config, count = ALL[name]
    assert sum(run_session(config, 100 + seed) for seed in range(count // SESSION)) == count


def test_they_agree_on_long_loops_and_a_long_list():
    with links(SMALL_LANE) as pair:
        assert compare(long_programs(SMALL_LANE, np.random.default_rng(0)), *pair) == 6


def test_they_agree_on_counters_past_a_million():
    program = endurance(SMALL_LANE, np.random.default_rng(0))
    with links(SMALL_LANE) as pair:
        assert compare([program], *pair) == 1
        counters = program.result(pair[0]).registers
    assert min(counters[name] for name in ("LOAD", "DRAIN", "EXEC")) > 2**20


def test_the_generator_reaches_the_whole_isa():
    rng = np.random.default_rng(0)
    steps = RandomProgram(SMALL_LANE, rng).steps(200)
    sources = {*Source, *range(Source.REGISTER, 16)}
    assert {step["op"] for step in steps} == set(Op)
    assert {step["c"] for step in steps} == sources
    for operand in "ab":
        for field, values in (("source", sources), ("swizzle", Swizzle), ("conversion", Format)):
            assert {step[operand][field] for step in steps} == set(values)
    assert {step["port_b"]["access"] for step in steps} == set(Access)
    programs = session(SMALL_LANE, rng, 5)
    assert {command["opcode"] for each in programs for command in each.commands} == set(Opcode)


def test_a_lane_without_an_op_differs_from_the_model():
    without = dataclasses.replace(SMALL_LANE, features=())
    fill, *programs = session(SMALL_LANE, np.random.default_rng(0), 20)
    with (
        closing(ModelLink(without, memory_bytes=MEMORY_BYTES)) as lesser,
        closing(ModelLink(SMALL_LANE, memory_bytes=MEMORY_BYTES)) as model,
    ):
        fill.run(lesser), fill.run(model)
        with pytest.raises(DeviceError, match=r"in program \d+, word \d+ of bank \d in unit \d"):
            compare(programs, lesser, model)


def test_a_missing_fault_and_a_stray_write_are_found():
    builder = RandomProgram(SMALL_LANE, np.random.default_rng(0))
    builder.drain(8)
    program = builder.build()
    with links(SMALL_LANE, (ModelLink, ModelLink)) as pair:
        with pytest.raises(DeviceError, match="the lane shows"):
            compare([dataclasses.replace(program, fault=Fault.BAD_FIELD, index=0)], *pair)
        builder.commands[0]["words"] = 7
        with pytest.raises(DeviceError, match="guard byte"):
            compare([program], *pair)
