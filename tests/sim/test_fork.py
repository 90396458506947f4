import subprocess
import sys

PROGRAM = """
import os, signal, sys
import numpy as np
from cgla.drivers import open_device

device = open_device(lanes=2, units=4, lmm_kb=8, bus_bits=64)
w, x = np.ones((300, 256), np.float16), np.ones((6, 256), np.float32)
for _ in range(5):
    device.matmul(w, x, "f16")
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(int((device.matmul(w, 2 * x, "f16") != 512).any()))
assert os.waitpid(child, 0)[1] == 0
assert (device.matmul(w, x, "f16") == 256).all()
"""


def test_a_forked_child_has_its_own_working_lanes():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True, timeout=300)
