import os
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cgla.drivers.ggml import _whisper_file
from processes import CGLA, cgla, dead_server, failure, wait_for


def hub_at(address, cache):
    return {"HF_ENDPOINT": address, "CGLA_CACHE": str(cache), "no_proxy": "127.0.0.1"}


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


@pytest.fixture
def stalling_hub():
    """Sends the start of any file, and then nothing."""
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", '"0"')
            self.send_header("Content-Length", "1000000")
            self.end_headers()

        def do_GET(self):
            if "/resolve/" not in self.path:
                return self.send_error(404)
            self.do_HEAD()
            self.wfile.write(bytes(1000))
            finished.wait(600)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        finished.set()
        server.shutdown()


def test_ctrl_c_in_a_download_leaves_no_file(tmp_path, stalling_hub):
    env = os.environ | hub_at(stalling_hub, tmp_path)
    with subprocess.Popen([CGLA, "model", "tiny.en"], env=env, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: list(tmp_path.rglob("*.incomplete")))
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1].endswith(b"cgla: interrupted\n")
        finally:
            process.kill()
    assert process.returncode == 130
    assert leftovers(tmp_path) == []
