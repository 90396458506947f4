"""Profiles and traces, in terms that no front end owns."""

from . import trace
from .op import ATTENTION, MATMUL, Op, Stage
from .profile import Costs, Profile, Row
from .reading import read_at_most, validated
from .recorder import Call, Recorder
from .trace import Sample, Sampler, Trace, spread_rows

__all__ = [
    "ATTENTION",
    "MATMUL",
    "Call",
    "Costs",
    "Op",
    "Profile",
    "Recorder",
    "Row",
    "Sample",
    "Sampler",
    "Stage",
    "Trace",
    "read_at_most",
    "spread_rows",
    "trace",
    "validated",
]
