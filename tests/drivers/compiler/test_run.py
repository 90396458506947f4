"""What `Device.run` takes and returns."""

import operator

import numpy as np
import pytest
from cgla.drivers._compiler import loop_body
from cgla.drivers.kernels import Recurrence, Scalar, Stream, Table, kernel, last, scan, total, where
from lanes import on_both


@kernel
def scaled(x: Stream, scale: Scalar, offset=0):
    return x * scale + offset


@kernel
def row_sum(x: Stream):
    return total(x)


def test_lists_views_and_other_precisions_become_32_bits(model):
    x = np.arange(24.0).reshape(4, 6)[::-1, ::2].astype(">f2")
    found = model.run(scaled, x, scale=[1.0, 2.0, 3.0, 4.0], offset=np.float64(0.5))
    assert found.dtype == np.float32
    assert np.array_equal(found, x * [[1], [2], [3], [4]] + 0.5)
    assert model.run(row_sum, [True, False, True]).tolist() == 2


def test_a_kernel_of_scalars_and_any_number_of_arrays(tiny_pair):
    @kernel
    def add_all(first: Scalar, /, *rest: Scalar, times):
        return sum(rest, first) * times

    found = on_both(tiny_pair, lambda device: device.run(add_all, [1, 2], 10, [[0], [5]], times=2))
    assert found.tolist() == [[22, 24], [32, 34]]


def test_equal_constants_of_different_types_are_traced_apart(model):
    @kernel
    def flag(x: Stream, value):
        return where(x, value, 0)

    assert [model.run(flag, [1], value).dtype for value in (1, 1.0)] == [np.int32, np.float32]


def test_a_kernel_sees_closures_and_constants_as_they_are_now(model):
    @kernel
    def weighted(x: Stream, weights):
        return sum(x * weight for weight in weights) * gain

    gain, weights = 2.0, [1.0]
    assert model.run(weighted, 1.0, weights) == 2
    gain = 3.0
    assert model.run(weighted, 1.0, weights) == 3
    weights.append(4.0)
    assert model.run(weighted, 1.0, weights) == 15


def test_only_a_new_graph_is_mapped(model, monkeypatch):
    @kernel
    def fed(x: Stream, settings):
        state = Recurrence(0)
        state.update([state + x, state - x][settings["choice"]])
        return last(state)

    mapped, map_loop = [], loop_body.map_loop
    monkeypatch.setattr(
        loop_body, "map_loop", lambda *a, **k: mapped.append(a) or map_loop(*a, **k)
    )
    counts = []
    for n in range(4):
        assert model.run(fed, [5, 0], {"choice": n % 2, "unused": n}) == [5, -5][n % 2]
        counts.append(len(mapped))
    assert 0 < counts[0] < counts[1] == counts[3]


def test_a_pure_kernel_takes_defaults_and_any_form_of_call(model):
    @kernel
    def with_options(x: Stream, **options):
        return x + options["other"]

    @kernel(pure=True)
    def plain(x: Stream, first=1, *more, last=2):
        return x + first + sum(more) + last

    calls = [((0,), {}), ((0, 10, 20, 30), {}), ((), {"last": 5, "x": 100})]
    assert [model.run(plain, *a, **named).item() for a, named in calls] == [3, 62, 106]
    assert model.run(with_options, 3, other=7) == 10
    with pytest.raises(ValueError, match="must be immutable"):
        model.run(plain, 0, [1])


def test_a_row_longer_than_one_exec_counts(tiny_pair):
    @kernel
    def count(x: Stream):
        return total(x * 0 + 1)

    assert tiny_pair[0].run(count, np.zeros(131_070, int)) == 131_070


def test_empty_arrays_give_empty_results(model):
    assert model.run(scaled, np.zeros((0, 5)), 1.0).shape == (0, 5)
    assert model.run(scaled, np.zeros((5, 0)), 1.0).shape == (5, 0)
    assert model.run(row_sum, np.zeros((0, 5))).shape == (0,)


@kernel
def entry(index: Stream, table: Table):
    return table[index]


@kernel
def forgets_to_return(x: Stream):
    pass


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((print, [1.0]), "decorate its function with @kernel"),
        ((scaled, [1.0]), "missing a required argument: 'scale'"),
        ((scaled, np.ones((2, 3)), np.ones(3)), "do not broadcast"),
        ((scaled, [1.0], 1.0, np.ones(3)), "pass an array as a Stream"),
        ((scaled, [1j], 1.0), "floats or integers"),
        ((row_sum, [2**40]), "do not fit 32 bits"),
        ((row_sum, [2**31]), "do not fit 32 bits as int32.*uint32"),
        ((row_sum, np.ma.array([1, 2], mask=[0, 1])), "masked elements"),
        ((row_sum, np.zeros((2, 0))), "length 0"),
        ((entry, [0], np.ones((2, 2))), "a row of values"),
        ((forgets_to_return, [0]), "must return a value"),
    ],
)
def test_bad_arguments(model, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        model.run(*arguments)


def test_a_kernel_needs_an_array():
    with pytest.raises(ValueError, match="annotated Stream, Scalar or Array"):
        kernel(lambda x: x)


def test_many_operands_and_results(model):
    @kernel
    def neighbours(*rows: Stream):
        return [a + b for a, b in zip(rows, rows[1:] + rows[:1], strict=True)]

    x = np.random.default_rng(0).integers(100, size=(48, 512, 1))
    assert np.array_equal(model.run(neighbours, *x), x + np.roll(x, -1, axis=0))


def test_a_result_beyond_any_memory_is_refused_before_it_is_planned(model):
    w, x = np.ones((10**6, 4), np.float16), np.ones((10**6, 4), np.float32)
    with pytest.raises(ValueError, match=r"\(1000000, 1000000\) takes 3,725.3 GB"):
        model.matmul(w, x, "f16")


@pytest.mark.parametrize("shape", [(17, 1028), (1, 40_001)])
def test_the_parts_of_a_split_scan_fit_a_small_lmm(tiny_pair, shape):
    @kernel
    def running(x: Stream):
        return scan(operator.add, 0, x)

    x = np.random.default_rng(0).integers(100, size=shape)
    assert np.array_equal(tiny_pair[0].run(running, x), x.cumsum(axis=1))
