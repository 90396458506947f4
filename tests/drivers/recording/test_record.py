"""`Device.record`, as a user meets it."""

import json
import sys

import numpy as np
import pytest
from cgla.drivers import DeviceError, open_device
from cgla.drivers._recording import Profile, Trace
from cgla.drivers.kernels import library
from lanes import TINY
from user_kernels import saxpy, work

X = np.ones((8, 64), np.float32)


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_device(**TINY, memory_gbps=2.5, memory_latency=50, clock_mhz=500) as device:
        yield device


def names(path):
    return [row["op"] for row in json.loads(path.read_text())["ops"]]


def test_a_block_has_what_is_called_inside_it(device, tmp_path, monkeypatch):
    _before = library.silu(device, x := device.tensor(X))
    (tmp_path / "elsewhere").mkdir()
    with device.record(profile="p", trace=tmp_path / "t", perfetto="f"):
        start = device.counters
        monkeypatch.chdir("elsewhere")
        _unread = device.run(saxpy, x, x, 2.0)
    cycles = (device.counters - start).cycles
    library.gelu(device, X)

    profile = Profile.load(tmp_path / "p")
    assert names(tmp_path / "p") == ["saxpy"]
    assert profile.cycles == cycles > 0
    assert (profile.memory_gbps, profile.memory_latency, profile.clock_mhz) == (2.5, 50, 500)
    assert profile.seconds.program > 0
    [run] = Trace.load(tmp_path / "t").runs
    assert [call.traced.name for call in run.graph.calls] == ["saxpy"]
    events = json.loads((tmp_path / "f").read_text())["traceEvents"]
    [event] = [each for each in events if each["name"].startswith("saxpy")]
    assert event["dur"] == pytest.approx(cycles / 500, abs=0.002)


def test_blocks_nest_and_other_devices_stay_out(device, tmp_path):
    with (
        open_device(**TINY) as other,
        device.record(profile="outer"),
        other.record(profile="other"),
    ):
        library.relu(device, X)
        with device.record(profile="inner"):
            library.gelu(device, X)
            library.silu(other, X)
        with pytest.raises(ValueError, match="another record's profile and trace both name"):
            device.record(trace="outer").__enter__()
    assert sorted(names(tmp_path / "outer")) == ["gelu", "relu"]
    assert (names(tmp_path / "inner"), names(tmp_path / "other")) == (["gelu"], ["silu"])


def test_an_exception_leaves_the_old_file(device, tmp_path):
    (tmp_path / "p").write_text("old")
    with pytest.raises(KeyError), device.record(profile="p", trace="t"):
        library.relu(device, X)
        raise KeyError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with device.record(profile="p"):
        library.gelu(device, X)
        device.close()
    assert names(tmp_path / "p") == ["gelu"]
    with pytest.raises(DeviceError, match="closed"):
        device.record(profile="p").__enter__()


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"profile": "absent/p"}, "there is no folder"),
        ({"trace": "."}, "it is a folder"),
        ({"profile": "a", "perfetto": "./a"}, "both name"),
        ({"profile": "script.py"}, "would replace the input"),
        ({"profile": "p", "waves": "w.fst"}, "only the backends rtl and verilator"),
    ],
)
def test_a_bad_output_is_refused_before_the_block(device, tmp_path, monkeypatch, outputs, cause):
    (script := tmp_path / "script.py").write_text("precious")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script), raising=False)
    with pytest.raises(ValueError, match=cause):
        device.record(**outputs).__enter__()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.slow
def test_waves_hold_every_clock_and_change_nothing(tmp_path):
    with open_device("model", **TINY, memory_gbps=2) as model:
        expected, cycles = work(model), model.counters.cycles
    with open_device("rtl", **TINY, memory_gbps=2) as device:
        kept = device.tensor(X)
        with device.record(waves=tmp_path / "w.fst", profile=tmp_path / "p"):
            results = work(device)
            with pytest.raises(ValueError, match="already"):
                device.record(waves=tmp_path / "second.fst").__enter__()
        np.testing.assert_array_equal(device.run(saxpy, kept, kept, 2.0), 3 * X)
        with pytest.raises(ValueError, match=r"name the file w\.fst"):
            device.record(waves=tmp_path / "w.vcd").__enter__()
        with pytest.raises(DeviceError), device.record(waves=tmp_path / "fault.fst"):
            raise DeviceError("a fault")
        with device.record(waves=tmp_path / "closed.fst"):
            device.close()
    assert all(a.tobytes() == b.tobytes() for a, b in zip(results, expected, strict=True))
    assert Profile.load(tmp_path / "p").cycles == cycles
    assert {path.name for path in tmp_path.glob("*.fst")} == {"w.fst", "fault.fst", "closed.fst"}

    # An FST's header has its type, its length, and its first and last times. Signals are at 49.
    header = (tmp_path / "w.fst").read_bytes()[:57]
    end, signals = int.from_bytes(header[17:25]), int.from_bytes(header[49:57])
    assert header[0] == 0
    assert 2 * cycles < end < 2 * (cycles + 500)
    assert signals > 1000
