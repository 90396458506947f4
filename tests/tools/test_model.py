import os
import signal
import subprocess
from pathlib import Path

from cgla.drivers._models import whisper_file as _whisper_file
from processes import CGLA, cgla, dead_server, failure, wait_for


def hub_at(address, cache):
    caches = {"CGLA_CACHE": str(cache), "HF_HUB_CACHE": str(cache / "hub")}
    return {"HF_ENDPOINT": address, "no_proxy": "127.0.0.1", **caches}


def leftovers(cache):
    return [path for path in (cache / "models").iterdir() if path.suffix != ".lock"]


def test_it_prints_the_path_and_needs_no_network_the_second_time():
    path = cgla("model", "tiny.en", "--quant", "f16").stdout
    assert _whisper_file.check(Path(path.removesuffix("\n"))).type == "f16"
    with dead_server() as address:
        assert (
            cgla("model", "tiny.en", "--quant", "f16", env={"HF_ENDPOINT": address}).stdout == path
        )


def test_no_network_on_first_use(tmp_path):
    with dead_server() as address:
        line = failure(cgla("model", "tiny.en", env=hub_at(address, tmp_path)))
    assert "cannot download openai/whisper-tiny.en" in line
    assert "check the network" in line
    assert leftovers(tmp_path) == []


def test_ctrl_c_in_a_download_leaves_no_file(tmp_path, hub):
    env = os.environ | hub_at(hub(bytes(1000), 1_000_000), tmp_path)
    with subprocess.Popen([CGLA, "model", "tiny.en"], env=env, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: list(tmp_path.rglob("*.incomplete")))
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].endswith(b"cgla: interrupted\n")
        finally:
            process.kill()
    assert process.returncode == 130
    assert leftovers(tmp_path) == []
