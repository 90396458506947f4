"""The kernel language, the mapper and the tilers."""

from .assembler import Assembler
from .dataflow import EXPANDED, RESULT, SHARED, SPREAD, dataflows, program
from .element_types import BOOL, FLOAT32, INT32, UINT32, unmasked
from .elementary import cos, erf, exp, log, reciprocal, rsqrt, sin, sqrt, tanh
from .kernel import Argument, Kernel, Scalar, Stream, kernel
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
    "BOOL",
    "EXPANDED",
    "FLOAT32",
    "INT32",
    "RESULT",
    "SHARED",
    "SPREAD",
    "THREADS",
    "UINT32",
    "Argument",
    "Assembler",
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
    "erf",
    "exp",
    "kernel",
    "largest",
    "last",
    "listing",
    "log",
    "matmul",
    "maximum",
    "minimum",
    "operation",
    "plan_matmul",
    "program",
    "reciprocal",
    "rsqrt",
    "run",
    "sin",
    "sqrt",
    "tanh",
    "total",
    "unmasked",
    "upstream",
    "where",
]
