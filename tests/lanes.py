"""Devices that tests share, and the check that two links agree."""

import numpy as np
from cgla.drivers._compiler import Machine, Workspace, plan
from cgla.rtl import Config

# A new `Config` costs a Verilator build, so quick tests keep to these.
TINY = {"units": 4, "lmm_kb": 8, "bus_bits": 64}
SMALL = {"units": 4}


def on_both(devices, call):
    """The result of `call(device)`, which must have the same bits and counters on every device."""
    results, counts = [], []
    for device in devices:
        before = device.counters
        results.append(call(device))
        counts.append(device.counters - before)
    for result, count in zip(results[1:], counts[1:], strict=True):
        assert np.asarray(result).tobytes() == np.asarray(results[0]).tobytes()
        assert count == counts[0]
    return results[0]


def clocks(call, **lane):
    """Of the plan for `call(device)`, which works on tensors. Nothing runs."""
    workspace = Workspace(Config(**lane))
    _result = call(workspace)  # Work whose result is dropped is not planned.
    return plan(workspace.take_graph(), Machine(workspace.config)).timing.counters.cycles
