import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cgla.drivers._host import programs
from cgla.drivers._models.whisper_models import model_file
from cgla.tools._speech import DEMO_WORDS, demo_clip
from processes import CGLA, cgla, failure


def test_a_program_keeps_its_own_flags_and_output(tmp_path):
    whisper = ["whisper-cli", "-m", model_file("tiny.en"), "-f", demo_clip(), "-ac", "256"]
    result = cgla("run", "--profile", tmp_path / "p", "--", *whisper, "-bs", "1", "-t", "1")
    assert result.returncode == 0
    assert "-->" in result.stdout
    assert DEMO_WORDS in result.stdout
    # whisper-cli fuses attention unless it is told not to.
    assert result.stderr.count("fused attention runs on the CPU") == 1
    profile = json.loads((tmp_path / "p").read_text())
    on_host = [row for row in profile["ops"] if row["where"] == "host"]
    assert {row["op"] for row in on_host} == {"FLASH_ATTN_EXT"}
    assert profile["macs"]["lane"] > profile["macs"]["host"] == sum(row["macs"] for row in on_host)


def test_a_failed_program_passes_on_its_status_and_writes_no_profile(tmp_path):
    result = cgla("run", "--profile", tmp_path / "p", "sh", "-c", "exit 7")
    assert "sh failed: it exited with status 7" in failure(result)
    assert result.returncode == 7
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["./absent", "whisper-absent"])
def test_a_missing_program(name):
    assert f"no program {name}" in failure(cgla("run", "--", name))


@pytest.mark.parametrize(("manner", "status"), [("exit", 0), ("die", 130)])
def test_ctrl_c_ends_a_server_and_keeps_its_profile(tmp_path, manner, status):
    prefix = programs.find("whisper-cli").path.resolve().parent.parent
    server = [sys.executable, Path(__file__).parents[1] / "ggml_program.py", prefix, "serve"]
    argv = [CGLA, "run", "--units", "4", "--profile", tmp_path / "p", "--", *server, manner]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            process.send_signal(signal.SIGINT)
            assert b"405 on the lane" in process.communicate(timeout=300)[1]
        finally:
            process.terminate()
    assert process.returncode == status
    assert json.loads((tmp_path / "p").read_text())["macs"]["lane"] == 5 * 3 * 27
