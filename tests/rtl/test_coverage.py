import re

import pytest
from cgla.sim._cocotb.bench_runner import SMALL_LANE, bench_design, run_bench
from cgla.sim._cocotb.simulators import compile_design
from cgla.sim.benches._settings import Settings
from cgla.tools._simulation import whisper_trace


@pytest.mark.slow
def test_the_lane_bench_covers_95_percent_of_the_lines(tmp_path):
    verilog, top = bench_design("lane", SMALL_LANE)
    simulation = compile_design(verilog, top, "verilator", coverage=True)
    settings = Settings(config=SMALL_LANE, trace=str(whisper_trace()))
    outcomes = run_bench("lane", simulation, settings, tmp_path)
    assert {outcome.failure for outcome in outcomes} == {""}

    # Yosys starts each combinational block with an empty `if`, which can never be taken.
    lines = ["", "`timescale", *verilog.splitlines()]
    records = re.findall(r"\x01l\x02(\d+)\x01.*' (\d+)", (tmp_path / "coverage.dat").read_text())
    points = [
        (lines[int(n)], int(hits)) for n, hits in records if "dump_module" not in lines[int(n)]
    ]
    missed = [line.strip() for line, hits in points if not hits]
    print(f"{len(points) - len(missed)} of {len(points)} points; not reached: {missed}")
    assert len(points) > 500
    assert len(missed) <= 0.05 * len(points)
