"""A kernel that cannot map names what ran out, and the line marked `# Here`."""

import inspect

import numpy as np
import pytest
from cgla.drivers import open_device
from cgla.drivers.kernels import (
    MappingError,
    Recurrence,
    Stream,
    Table,
    exp,
    kernel,
    last,
    total,
    upstream,
)
from lanes import TINY

X = np.ones((5, 3), np.float32)


def out_of_registers(x: Stream):
    states = [Recurrence(0.0) for _ in range(9)]  # Here
    [state.update(sum(states) * x) for state in states]  # Here
    return states[0]


def out_of_steps(x: Stream):
    y = state = Recurrence(0.0)  # Here
    for _ in range(260):
        y = y + x
    return state.update(y + exp(x))


def out_of_lmm(x: Stream, table: Table):
    state = Recurrence(0)
    return state.update(table[state + x.to_int()])  # Here


def out_of_units(x: Stream):
    y = x + 1
    return upstream(y)  # Here


def needs_a_feature(x: Stream):
    y = x + 1
    return exp(y)  # Here


def branches(x: Stream):
    return x if x > 0 else -x  # Here


def mixes_types(x: Stream):
    return x * (x > 0)  # Here


def divides_integers(x: Stream):
    return x.bits() / x.bits()  # Here


def takes_a_root(x: Stream):
    return x**0.5  # Here


def captures_an_array(x: Stream):
    return x * X  # Here


def misses_the_table(x: Stream, table: Table):
    return x + table[1200]  # Here


def never_updates(x: Stream):
    return x + Recurrence(0.0)  # Here


def updates_twice(x: Stream):
    state = Recurrence(0.0)
    state.update(x)
    return state.update(x)  # Here


def needs_its_own_end(x: Stream):
    state = Recurrence(0.0)  # Here
    return state.update(x + last(state) + total(x))


CAUSES = {
    out_of_registers: "out of registers",
    out_of_steps: "out of steps.*a pass has 252",
    out_of_lmm: "out of LMM.*1,200 elements.*a bank's 4",
    out_of_units: "out of units.*5 rows along a line of 4",
    needs_a_feature: "feature 'compare'",
    branches: "use `where`",
    mixes_types: "an integer where a float.*to_float",
    divides_integers: "an integer where a float",
    takes_a_root: "use exp and log",
    captures_an_array: "ndarray.*Stream, Scalar or Table",
    misses_the_table: "no entry 1200",
    never_updates: "never updated",
    updates_twice: "updated twice",
    needs_its_own_end: "its own last value",
}


@pytest.mark.parametrize("function", CAUSES)
def test_the_message_names_the_cause_and_the_line(function):
    lines, first = inspect.getsourcelines(function)
    marked = "|".join(str(n) for n, line in enumerate(lines, first) if "# Here" in line)
    arguments = (X, np.zeros(1200, int))[: function.__code__.co_argcount]
    features = ["bits"] if function is needs_a_feature else None
    with open_device("model", **TINY, features=features) as device:
        with pytest.raises(MappingError, match=CAUSES[function]) as caught:
            device.run(kernel(function), *arguments)
        assert device.counters.cycles == 0
    caught.match(rf"at test_errors\.py:({marked})\b")
