"""ggml's own quantisers and dot products, as the reference for the lane's results."""

import ctypes
import functools
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
from gguf import GGMLQuantizationType

from .._host import CglaError, programs

_Convert = CFUNCTYPE(None, c_void_p, c_void_p, c_int64)
_Dot = CFUNCTYPE(None, c_int, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, c_int)


class _Traits(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("block_size", c_int64),
        ("interleave", c_int64),
        ("block_bytes", c_size_t),
        ("quantized", c_bool),
        ("to_float", _Convert),
        ("from_float_ref", _Convert),
    )


class _CpuTraits(ctypes.Structure):
    _fields_ = (("from_float", _Convert), ("dot", _Dot), ("partner", c_int), ("rows", c_int64))


def dot_products(w: np.ndarray, x: np.ndarray, type: str) -> np.ndarray:
    """`float32[N, M]`: ggml's product of M rows in its own layout with N rows of floats."""
    w, x, code = _operands(w, x, type)
    cpu = _cpu_traits(code)
    x_rows = _encode(x, cpu.partner)
    y = np.empty((len(x), len(w)), np.float32)
    dot, k, w_addresses, out = cpu.dot, x.shape[1], _addresses(w), y.ctypes.data
    for x_address in _addresses(x_rows):
        for w_address in w_addresses:
            dot(k, out, 0, w_address, 0, x_address, 0, 1)
            out += y.itemsize
    return y


def magnitudes(w: np.ndarray, x: np.ndarray, type: str) -> np.ndarray:
    """`float64[N, M]`: the sum of |w·x| behind each output, which scales its rounding error."""
    w, x, code = _operands(w, x, type)
    if to_float := _traits(code).to_float:
        values = np.empty((len(w), x.shape[1]), np.float32)
        to_float(w.ctypes.data, values.ctypes.data, values.size)
    else:
        values = w.view(np.float32)
    return np.abs(x, dtype=np.float64) @ np.abs(values, dtype=np.float64).T


def quantize(values: np.ndarray, type: str) -> np.ndarray:
    """`uint8[M, row_bytes]` from `float[M, K]`. The `gguf` package cannot make K-quants."""
    return _encode(np.ascontiguousarray(values, np.float32), _code(type))


def _operands(w: np.ndarray, x: np.ndarray, type: str) -> tuple[np.ndarray, np.ndarray, int]:
    code = _code(type)
    if w.ndim != 2 or x.ndim != 2:
        raise ValueError(f"w and x must be matrices, not of shapes {w.shape} and {x.shape}")
    row_bytes = _row_bytes(code, x.shape[1])
    if w.shape[1] * w.itemsize != row_bytes:
        raise ValueError(
            f"a {type} row of {x.shape[1]} values has {row_bytes} bytes,"
            f" not {w.shape[1] * w.itemsize}"
        )
    return np.ascontiguousarray(w), np.ascontiguousarray(x, np.float32), code


def _encode(values: np.ndarray, code: int) -> np.ndarray:
    # The vectorised quantisers break ties differently from one build to the next.
    convert = _traits(code).from_float_ref or _cpu_traits(code).from_float
    if not convert:
        raise ValueError(f"ggml has no plain quantiser for {_traits(code).name.decode()}")
    rows = np.zeros((len(values), _row_bytes(code, values.shape[1])), np.uint8)
    convert(values.ctypes.data, rows.ctypes.data, values.size)
    return rows


def _addresses(rows: np.ndarray) -> list[int]:
    return [rows.ctypes.data + row * rows.strides[0] for row in range(len(rows))]


def _row_bytes(code: int, k: int) -> int:
    traits = _traits(code)
    if k % traits.block_size:
        raise ValueError(f"K = {k} is not a multiple of the block size, {traits.block_size}")
    return k // traits.block_size * traits.block_bytes


def _code(type: str) -> int:
    code = _codes().get(type)
    if code is None:
        raise ValueError(f"ggml has no dot product for the type {type!r}")
    return code


@functools.cache
def _codes() -> dict[str, int]:
    # `gguf` may know newer types than the library, whose tables end at MXFP4.
    known = (type for type in GGMLQuantizationType if type <= GGMLQuantizationType.MXFP4)
    return {type.name.lower(): type.value for type in known if _cpu_traits(type).dot}


def _traits(code: int) -> _Traits:
    return _library().ggml_get_type_traits(code).contents


def _cpu_traits(code: int) -> _CpuTraits:
    return _library().ggml_get_type_traits_cpu(code).contents


@functools.cache
def _library() -> ctypes.CDLL:
    prefix = programs.find("whisper-cli").path.resolve().parent.parent
    path = next(prefix.glob("lib*/libggml-cpu.so*"), None)
    if path is None:
        raise CglaError(f"{prefix} has no libggml-cpu.so; take its whisper-cli off PATH")
    library = ctypes.CDLL(str(path))
    library.ggml_get_type_traits.restype = POINTER(_Traits)
    library.ggml_get_type_traits_cpu.restype = POINTER(_CpuTraits)
    library.ggml_cpu_init()  # It fills the FP16 table, without which every product is 0.
    return library
