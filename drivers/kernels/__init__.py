"""The kernel language. `library` holds the kernels that come written in it."""

from ..mapper._elementary import cos, exp, log, reciprocal, rsqrt, sin
from ..mapper._graph import MappingError
from ..mapper._language import (
    Recurrence,
    Table,
    Value,
    largest,
    last,
    maximum,
    minimum,
    operation,
    total,
    upstream,
    where,
)
from ..rows._kernel import Scalar, Stream, kernel

__all__ = [
    "MappingError",
    "Recurrence",
    "Scalar",
    "Stream",
    "Table",
    "Value",
    "cos",
    "exp",
    "kernel",
    "largest",
    "last",
    "log",
    "maximum",
    "minimum",
    "operation",
    "reciprocal",
    "rsqrt",
    "sin",
    "total",
    "upstream",
    "where",
]
