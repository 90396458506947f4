import shutil
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
from cgla.drivers import DeviceError, open_device
from cgla.drivers.kernels import library
from lanes import TINY
from processes import cgla

FILES = Path(__file__).parent / "files"
ENTRY_POINTS = "[cgla.backends]\nbare = third_party:ForwardingLink\ntimed = third_party:TimedLink\n"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    shutil.copy(FILES / "third_party.py", tmp_path)
    (metadata := tmp_path / "third_party-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: third_party\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("backend", ["bare", "timed"])
def test_a_third_partys_link_gives_the_models_bits(backend):
    rng = np.random.default_rng(0)
    w = rng.standard_normal((200, 256)).astype(np.float16)  # More than the link's memory.
    x = rng.standard_normal((80, 256), np.float32)
    heads = x[:12, :32].reshape(3, 1, 4, 32)

    def work(device):
        return (
            device.matmul(w, x, "f16"),
            device.matmul(device.upload(w, "f16"), x),
            device.matmul(device.upload(w[:4], "f16"), x),
            library.softmax(device, x),
            library.transpose(device, x),
            library.attention(device, *heads),
        )

    with open_device(backend, port="slot0", **TINY) as theirs, open_device(**TINY) as ours:
        assert (theirs.backend, theirs.config) == (backend, ours.config)
        for actual, expected in zip(work(theirs), work(ours), strict=True):
            np.testing.assert_array_equal(actual, expected)


@pytest.mark.usefixtures("installed")
def test_a_command_takes_a_third_partys_link():
    link = ["--backend", "bare", "--port", "slot0", "--units", "4"]
    result = cgla("sim", "--trace", FILES / "ops_matmul.trace", *link)
    assert result.returncode == 0, result.stderr
    assert "same bits as model" in result.stdout


@pytest.mark.usefixtures("installed")
def test_a_links_failure_reaches_the_caller(monkeypatch):
    def unplugged(self, clocks):
        raise DeviceError("unplugged")

    with open_device("bare", port="slot0", **TINY) as device:
        monkeypatch.setattr("third_party.ForwardingLink.wait", unplugged)
        with pytest.raises(DeviceError, match="unplugged"):
            library.add(device, np.ones(4), np.ones(4))


def test_the_registers_that_a_link_reads_keep_their_places():
    link = entry_points(group="cgla.backends")["model"].load().open(TINY | {"lanes": 2}, None)
    try:
        for lane in (0, 0x100):
            assert link.read_register(lane) >> 16 == 0xC61A
            assert (
                link.read_register(lane + 4) & 0x7FFFFFF == 2 | 4 << 4 | 8 << 12 | 1 << 21 | 7 << 24
            )
            assert link.read_register(lane + 8) & 0x1F == 0
    finally:
        link.close()


@pytest.mark.usefixtures("installed")
def test_a_third_partys_link_drives_several_lanes():
    x = np.random.default_rng(0).standard_normal((200, 128), np.float32)
    lanes = TINY | {"lanes": 3}
    with open_device("bare", port="slot0", **lanes) as theirs, open_device(**lanes) as ours:
        for rows in (x[:30], x):  # The first fits the link's memory, and the second does not.
            np.testing.assert_array_equal(*(library.softmax(d, rows) for d in (theirs, ours)))
