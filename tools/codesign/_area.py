"""A lane's area on an ECP5, fitted to Yosys runs. `_refit_area.py` repeats those."""

import functools
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...rtl import Config

RUNS = Path(__file__).with_name("area.toml")

_Run = Mapping[str, int]
_Terms = Callable[[_Run], Sequence[float]]


class Fit(NamedTuple):
    terms: _Terms
    weights: np.ndarray
    error: float  # The worst share by which a run is missed when it is left out of the fit.

    def __call__(self, config: Config) -> float:
        return float(self.weights @ self.terms(config.as_dict()))


def luts(config: Config) -> int:
    unit, control = _fits()
    return round(config.lanes * (config.units * unit(config) + control(config)))


def error_statement() -> str:
    unit, control = _fits()
    return (
        "LUTs are ECP5 LUT4s, fitted to Yosys runs of single units and of the lane's own logic."
        f" Left out of the fit, a run is missed by at most {unit.error:.1%} for a unit and"
        f" {control.error:.1%} for that logic. Block RAM and multipliers are not counted."
    )


def _unit_terms(run: _Run) -> Sequence[float]:
    """The line's stage grows with the bus, and the multiplexers behind the LMM with its size."""
    return 1, run["bus_bits"], run["lmm_kb"]


def _control_terms(run: _Run) -> Sequence[float]:
    """The DMA's shifters and queues grow with the bus."""
    return 1, run["bus_bits"]


@functools.cache
def _fits() -> tuple[Fit, Fit]:
    runs = tomllib.loads(RUNS.read_text())
    return fit(runs["unit"], _unit_terms), fit(runs["control"], _control_terms)


def fit(runs: Sequence[_Run], terms: _Terms) -> Fit:
    a, b = np.array([terms(run) for run in runs]), np.array([run["luts"] for run in runs])
    misses = [
        abs(a[n] @ np.linalg.lstsq(np.delete(a, n, 0), np.delete(b, n))[0] / b[n] - 1)
        for n in range(len(runs))
    ]
    return Fit(terms, np.linalg.lstsq(a, b)[0], float(max(misses)))
