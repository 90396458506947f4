"""Finds what `cgla map` was asked for, maps it, and says how it fills the lane."""

import ast
import importlib
import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ..drivers._compiler import (
    BOOL,
    EXPANDED,
    FLOAT32,
    INT32,
    RESULT,
    SHARED,
    SPREAD,
    THREADS,
    UINT32,
    Argument,
    Kernel,
    MatmulType,
    MixedTypes,
    Program,
    compile_kernel,
    dataflows,
    listing,
    program,
)
from ..drivers._host import CglaError
from ..drivers.kernels import MappingError, Table, _flash, _layers, _transpose
from ..drivers.kernels._matmul_types import MATMUL_TYPES
from ..rtl._config import Config
from ..rtl._isa import COLUMNS

_OPERANDS = {SPREAD: "w", SHARED: "x", RESULT: "y", EXPANDED: "expanded"}
_TYPES = {"float": FLOAT32, "int": INT32, "uint": UINT32, "bool": BOOL}
_TABLE_SIZE = 16  # Unless the user gives one.
_LIBRARY = {name: each for name, each in vars(_layers).items() if isinstance(each, Kernel)}
_LIBRARY_CONSTANTS = {"per_element": 1 / 384, "epsilon": 1e-5, "activation": _layers.silu}


def placement(name: str, settings: Sequence[str], config: Config) -> list[str]:
    try:
        return list(_lines(name, _parsed(settings), config))
    except CglaError:
        raise
    except Exception as error:  # The user's own code may raise anything.
        raise CglaError(f"cannot map {name}: {_described(error, name)}") from error


def _lines(name: str, settings: dict[str, str], config: Config) -> Iterator[str]:
    if ":" in name:
        return _kernel(_users_kernel(name), settings, {}, config)
    if name in _LIBRARY:
        return _kernel(_LIBRARY[name], settings, _LIBRARY_CONSTANTS, config)
    fixed = {"attention": _attention, "transpose": _transposition}
    if name not in fixed and name.lower() not in MATMUL_TYPES:
        names = ", ".join([*_LIBRARY, *fixed, *MATMUL_TYPES])
        raise CglaError(
            f"there is no kernel {name}; give FILE.py:NAME, MODULE:NAME or one of {names}"
        )
    if settings:
        raise CglaError(f"{name} has no arguments to set; drop {next(iter(settings))}")
    return fixed[name](config) if name in fixed else _matmul(MATMUL_TYPES[name.lower()], config)


def _kernel(
    kernel: Kernel, settings: dict[str, str], defaults: dict[str, Any], config: Config
) -> Iterator[str]:
    arrays, constants = _arguments(kernel, settings, defaults)
    try:
        compiled = compile_kernel(kernel, arrays, constants, config)
    except MixedTypes as error:
        raise CglaError(
            f"cannot map {kernel.name}: {error}, or mark an array of integers, as in"
            f" {arrays[0].name}=int"
        ) from error
    longest, together = (
        min(segment.most_trips for segment in segments)
        for segments in (compiled.segments(sys.maxsize), compiled.segments(1))
    )
    yield f"{kernel.name}, from {kernel.origin}"
    yield from listing(compiled.mapping, lambda array: array.removeprefix(f"{kernel.name} "))
    yield from _lane(config)
    yield f"Each half of each column takes its own row: {_rows(config)} rows at once."
    if compiled.line_origin:
        yield f"`upstream` lays up to {config.units} rows, the last axis but one, down the line."
    if len(compiled.segments(1)) > 1:
        yield "The passes need more steps than a column has, so each is a job of its own."
    elif len(compiled.mapping.passes) > 1:
        yield f"Rows of up to {together} stay in the LMM from pass to pass."
    yield f"A row longer than {longest} streams through the LMM's two banks in chunks."


def _matmul(type: MatmulType, config: Config) -> Iterator[str]:
    dataflow = dataflows(type)[1]
    placed = program(dataflow, config.features, in_chunks=False)
    clocks = COLUMNS * placed.mapping.passes[-1].schedule.cost[0]
    yield f"{type.name} matmul. The last pass multiplies, and any before it expand the weights."
    yield from listing(placed.mapping, lambda array: _OPERANDS[placed.places[array].pointer])
    yield from _lane(config)
    yield f"Each half of each column takes its own row of weights: {_rows(config)} rows at once."
    yield "All meet the same row of activations. Some shapes swap these roles, in the same steps."
    yield (
        f"A trip takes {type.trip_values} values of K in {clocks} clocks:"
        f" {_rows(config) * type.trip_values / clocks:.1f} MACs a clock at most."
    )


def _attention(config: Config) -> Iterator[str]:
    yield "attention. Its passes: start, scores, maximum, weights, weighted values, and division."
    yield from _by_address(_flash._program(1 / 8, False, False, config.features))
    yield from _lane(config)
    yield f"Each half of each column takes its own query: {_rows(config)} queries at once."


def _transposition(config: Config) -> Iterator[str]:
    yield "transpose. Each trip turns over a square of 2 x 2 in each column."
    yield from _by_address(_transpose._program(2, config.features))
    yield from _lane(config)


def _by_address(placed: Program) -> Iterator[str]:
    def address(array: str) -> str:
        return f"pointer{placed.places[array].pointer}+{placed.places[array].offset}"

    return listing(placed.mapping, address)


def _lane(config: Config) -> Iterator[str]:
    yield ""
    yield (
        f"The program repeats on {COLUMNS} columns x {config.units} units x {config.lanes}"
        f" {'lane' if config.lanes == 1 else 'lanes'}. The columns take turns, so a step is"
        f" {COLUMNS} clocks."
    )


def _rows(config: Config) -> int:
    return THREADS * config.units * config.lanes


def _users_kernel(name: str) -> Kernel:
    source, _, function = name.rpartition(":")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise CglaError(f"there is no file {source}; check the path")
    sys.path.insert(0, str(Path(source).parent if is_file else Path.cwd()))  # As Python does.
    with redirect_stdout(sys.stderr):
        names = runpy.run_path(source) if is_file else vars(importlib.import_module(source))
    kernels = {key: each for key, each in names.items() if isinstance(each, Kernel)}
    if function not in kernels:
        remedy = f"it has {', '.join(kernels)}" if kernels else "decorate its function with @kernel"
        raise CglaError(f"{source} has no kernel {function}; {remedy}")
    return kernels[function]


def _parsed(settings: Sequence[str]) -> dict[str, str]:
    for setting in settings:
        if "=" not in setting:
            raise CglaError(f"{setting} is not a setting; write NAME=VALUE")
    return dict(setting.split("=", 1) for setting in settings)


def _arguments(
    kernel: Kernel, settings: dict[str, str], defaults: dict[str, Any]
) -> tuple[tuple[Argument, ...], dict[str, Any]]:
    parameters = kernel.signature.parameters
    if unknown := settings.keys() - parameters.keys():
        raise CglaError(
            f"{kernel.name} has no argument {min(unknown)}; it has {', '.join(parameters)}"
        )
    arrays, constants = [], {}
    for name, parameter in parameters.items():
        if name not in kernel.kinds:
            constants[name] = _constant(parameter, settings, defaults)
        elif parameter.kind != parameter.VAR_POSITIONAL:
            arrays.append(_array(name, kernel.kinds[name], settings.get(name, "float")))
        elif name in settings:
            types = enumerate(settings[name].split(","))
            arrays += (_array(f"{name}[{n}]", kernel.kinds[name], type) for n, type in types)
        else:
            raise CglaError(f"*{name} needs each array's type; add, say, {name}=float,float")
    return tuple(arrays), constants


def _array(name: str, kind: type, type: str) -> Argument:
    found = re.fullmatch(r"(float|int|uint|bool)(?:\[([1-9]\d*)\])?", type)
    if not found or (found[2] and kind is not Table):
        choices = "float[SIZE] or int[SIZE]" if kind is Table else "float or int"
        raise CglaError(f"{name} is a {kind.__name__}; set it to {choices}, not {type}")
    return Argument(name, kind, _TYPES[found[1]], int(found[2] or _TABLE_SIZE) * (kind is Table))


def _constant(
    parameter: inspect.Parameter, settings: dict[str, str], defaults: dict[str, Any]
) -> Any:
    name = parameter.name
    if name in settings:
        try:
            return _LIBRARY.get(settings[name]) or ast.literal_eval(settings[name])
        except (SyntaxError, ValueError):
            raise CglaError(f"{name} must be a Python literal, not {settings[name]}") from None
    if (value := defaults.get(name, parameter.default)) is parameter.empty:
        raise CglaError(f"the constant {name} needs a value; add {name}=VALUE")
    return value


def _described(error: Exception, name: str) -> str:
    """With the user's own line, unless the message has it."""
    if isinstance(error, MappingError):
        return str(error)
    stem = name.rpartition(":")[0].removesuffix(".py").replace(".", "/")
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if Path(each.filename).stem == Path(stem).name]
    at = f", at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}: {error}{at}"
