"""The top module under cocotb: its link, and the runner of the benches."""

from .bench_runner import (
    BENCHES,
    LOG_FILE,
    RESULTS_FILE,
    SMALL_LANE,
    BenchOutcome,
    compile_bench,
    run_bench,
)
from .link import CocotbLink
from .simulators import WAVES_FILE, compile_design

__all__ = [
    "BENCHES",
    "LOG_FILE",
    "RESULTS_FILE",
    "SMALL_LANE",
    "WAVES_FILE",
    "BenchOutcome",
    "CocotbLink",
    "compile_bench",
    "compile_design",
    "run_bench",
]
