"""The kernel language, the mapper and the tilers."""

from .assembler import Assembler
from .dataflow import EXPANDED, RESULT, SHARED, SPREAD, dataflows, program
from .elementary import cos, exp, log, nearest_integer, reciprocal, rsqrt, sin
from .kernel import Argument, Constant, Kernel, Scalar, Stream, kernel
from .language import (
    Recurrence,
    Table,
    Value,
    by_half,
    dot,
    largest,
    last,
    maximum,
    minimum,
    operation,
    total,
    upstream,
    where,
)
from .listing import listing
from .matmul import matmul
from .matmul_type import Expansion, MatmulType
from .nodes import MappingError, MixedTypes
from .placement import Place, Program
from .plan import plan_matmul
from .run import run
from .segments import compile_kernel
from .tiles import THREADS
from .weights import Weights

__all__ = [
    "EXPANDED",
    "RESULT",
    "SHARED",
    "SPREAD",
    "THREADS",
    "Argument",
    "Assembler",
    "Constant",
    "Expansion",
    "Kernel",
    "MappingError",
    "MatmulType",
    "MixedTypes",
    "Place",
    "Program",
    "Recurrence",
    "Scalar",
    "Stream",
    "Table",
    "Value",
    "Weights",
    "by_half",
    "compile_kernel",
    "cos",
    "dataflows",
    "dot",
    "exp",
    "kernel",
    "largest",
    "last",
    "listing",
    "log",
    "matmul",
    "maximum",
    "minimum",
    "nearest_integer",
    "operation",
    "plan_matmul",
    "program",
    "reciprocal",
    "rsqrt",
    "run",
    "sin",
    "total",
    "upstream",
    "where",
]
