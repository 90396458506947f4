"""A small ggml program for the plug-in's tests: `python ggml_program.py PREFIX SCENARIO`.

It computes each graph with the plug-in and on the CPU alone, and fails if the two disagree.
"""

import ctypes
import os
import signal
import sys
import time
from ctypes import c_bool, c_float, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

F32, F16, Q8_0, TQ2_0 = 0, 1, 8, 35
WEIGHTS = 1
library = ctypes.CDLL(str(Path(sys.argv[1], "lib", "libggml.so")), ctypes.RTLD_GLOBAL)
rng = np.random.default_rng(0)


class Parameters(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


def ggml(name, *arguments):
    """Pointers and integers both travel as 64-bit registers."""
    function = getattr(library, f"ggml_{name}")
    function.restype = c_int64
    return function(*(c_int64(value) if isinstance(value, int) else value for value in arguments))


def context():
    return ggml("init", Parameters(1 << 22, None, True))


def tensor(type, *shape):
    """A random tensor, with its shape in NumPy's order."""
    owner = context()
    result = ggml("new_tensor_4d", owner, type, *[*reversed(shape), 1, 1, 1][:4])
    ggml("backend_alloc_ctx_tensors_from_buft", owner, ggml("backend_cpu_buffer_type"))
    randomize(result, type, shape[-1])
    return result


def randomize(target, type, k):
    values = rng.standard_normal(ggml("nelements", target), np.float32)
    data = ggml("get_data", target)
    ggml("quantize_chunk", type, values.ctypes.data, data, 0, len(values) // k, k, 0)


def compute(devices, op, *operands):
    owner = context()
    result, graph = ggml(op, owner, *operands), ggml("new_graph", owner)
    ggml("build_forward_expand", graph, result)
    backends = [ggml("backend_init_by_name", name, 0) for name in devices]
    array = (c_void_p * len(backends))(*backends)
    scheduler = ggml("backend_sched_new", array, 0, len(backends), 2048, 0, 0)
    ggml("backend_sched_graph_compute", scheduler, graph)
    return np.frombuffer(ctypes.string_at(ggml("get_data", result), ggml("nbytes", result)), "f4")


def check(*operands, op="mul_mat", atol=1e-3):
    lane, cpu = (compute(devices, op, *operands) for devices in ([b"CGLA", b"CPU"], [b"CPU"]))
    np.testing.assert_allclose(lane, cpu, atol=atol, equal_nan=False, err_msg=op)


def shapes():
    check(tensor(F16, 5, 27), tensor(F32, 3, 27))
    check(tensor(F16, 300, 40), tensor(F16, 200, 40))  # The shared memory must grow.
    check(tensor(Q8_0, 1, 2, 7, 64), tensor(F32, 2, 6, 3, 64))  # Grouped queries.
    w, x = tensor(F16, 9, 2, 16), tensor(F32, 4, 2, 16)
    w, x = (ggml("permute", context(), operand, 0, 2, 1, 3) for operand in (w, x))
    check(w, x)
    check(w, ggml("view_3d", context(), x, 16, 0, 2, 64, 0, 0))  # N = 0.


def rewritten():
    """The same address holds new values: first in a work buffer, then in the next model."""
    x = tensor(F32, 2, 32)
    w = tensor(F16, 4, 32)
    for _ in range(2):
        randomize(w, F16, 32)
        check(w, x)
    memory = np.zeros(1024, np.uint8)
    address = memory.ctypes.data + -memory.ctypes.data % 64
    for _ in range(2):
        w = ggml("new_tensor_2d", context(), Q8_0, 32, 4)
        buffer = ggml("backend_cpu_buffer_from_ptr", address, 512)
        ggml("backend_tensor_alloc", buffer, w, address)
        ggml("backend_buffer_set_usage", buffer, WEIGHTS)
        randomize(w, Q8_0, 32)
        for _ in range(3):
            check(w, x)
        ggml("backend_buffer_free", buffer)


def weights(type, *shape):
    result = tensor(type, *shape)
    ggml("backend_buffer_set_usage", buffer_of(result), WEIGHTS)
    return result


def buffer_of(tensor):
    return c_int64.from_address(tensor + 8).value


def rewritten_in_place():
    """All but the last write go to bytes that the plug-in's fingerprint passes over."""
    x, w, other = tensor(F32, 2, 256), weights(F32, 64, 256), weights(F32, 4, 256)
    part = ggml("view_1d", context(), w, 8, 64)
    values = np.full(8, 9, np.float32)

    def clear():
        ggml("backend_buffer_clear", buffer_of(w), 0)

    for write in (
        clear,
        lambda: ggml("backend_tensor_set", w, values.ctypes.data, 64, 32),
        lambda: ggml("backend_tensor_memset", w, 0x40, 64, 32),
        lambda: compute([b"CPU"], "cpy", tensor(F32, 8), part),
        lambda: compute([b"CGLA", b"CPU"], "add_inplace", part, tensor(F32, 8)),
        clear,
        lambda: randomize(w, F32, 256),
    ):
        write()
        for operand in (w, w, other):
            check(operand, x)


def same_weights():
    w = weights(F16, 4, 32)
    for n in (1, 2, 1, 2):
        check(w, tensor(F32, n, 32))


def repacking():
    """As whisper.cpp asks for the buffer types that it prefers to the CPU's plain one."""
    cpu = ggml("backend_dev_by_type", 0)
    name = b"ggml_backend_dev_get_extra_bufts"
    address = ggml("backend_reg_get_proc_address", ggml("backend_dev_backend_reg", cpu), name)
    assert not ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_void_p)(address)(cpu)[0]


def no_kernel():
    for m in (4, 6):
        compute([b"CGLA", b"CPU"], "mul_mat", tensor(TQ2_0, m, 256), tensor(F32, 2, 256))


def fused_attention():
    q, k, v = tensor(F32, 2, 3, 64), tensor(F16, 2, 5, 64), tensor(F16, 2, 5, 64)
    compute([b"CGLA", b"CPU"], "flash_attn_ext", q, k, v, 0, c_float(1), c_float(0), c_float(0))


def serve():
    """Works, says so, and waits for Ctrl-C, which it takes as `sys.argv[3]` says."""
    handlers = {"exit": lambda *_: sys.exit(), "die": signal.SIG_DFL, "ignore": signal.SIG_IGN}
    signal.signal(signal.SIGINT, handlers[sys.argv[3]])
    check(tensor(F16, 5, 27), tensor(F32, 3, 27))
    print("ready", flush=True)
    time.sleep(600)


def crash():
    check(tensor(F16, 5, 27), tensor(F32, 3, 27))
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    ggml("backend_load_all")
    globals()[sys.argv[2]]()
