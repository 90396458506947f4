"""Profiles and traces, in terms that no front end owns."""

from . import trace
from .labels import Label, MatmulLabel
from .op import ATTENTION, MATMUL, Op, Stage
from .profile import Costs, Profile, Row
from .reading import read_at_most, validated
from .recorder import STEPS, Recorder, Ring, Usage
from .timeline import Timeline
from .trace import Sample, Sampler, Trace, spread_rows

__all__ = [
    "ATTENTION",
    "MATMUL",
    "STEPS",
    "Costs",
    "Label",
    "MatmulLabel",
    "Op",
    "Profile",
    "Recorder",
    "Ring",
    "Row",
    "Sample",
    "Sampler",
    "Stage",
    "Timeline",
    "Trace",
    "Usage",
    "read_at_most",
    "spread_rows",
    "trace",
    "validated",
]
