import json

from cgla.drivers._models.whisper_models import model_file
from cgla.tools._speech import DEMO_WORDS, demo_clip
from processes import cgla, failure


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


def test_a_missing_program():
    assert "no program ./absent" in failure(cgla("run", "--", "./absent"))
