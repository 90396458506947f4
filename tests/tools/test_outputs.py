"""No command loses a file, and a failure to write is one line."""

import shutil
import subprocess
from pathlib import Path

import pytest
from cgla.drivers._host import CglaError
from cgla.tools import _serving
from cgla.tools._run_options import RunOptions
from cgla.tools._speech import demo_clip
from processes import CGLA, cgla, failure

FILES = Path(__file__).parents[1] / "released" / "files"
PROFILE, TRACE = FILES / "ops_matmul.json", FILES / "ops_matmul.trace"


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.wav", "transcribe a.wav --profile a.wav"),
        ("a.wav", "transcribe - --trace a.wav"),
        ("a.wav", "run --perfetto a.wav -- true -f a.wav"),
        ("results.csv", "explore results.csv -o ."),
        ("index.html", f"explore {TRACE} --energy index.html -o ."),
        ("replay.log", "sim --trace replay.log -o ."),
    ],
)
def test_no_output_replaces_an_input(tmp_path, name, line):
    source = demo_clip() if name == "a.wav" else TRACE
    shutil.copy(source, tmp_path / name)
    with (tmp_path / name if "transcribe -" in line else PROFILE).open("rb") as stdin:
        argv = [CGLA, *line.split()]
        options = {"stdin": stdin, "capture_output": True, "text": True, "timeout": 600}
        result = subprocess.run(argv, cwd=tmp_path, **options)
    assert "would replace the input" in failure(result)
    assert (tmp_path / name).read_bytes() == source.read_bytes()


def test_a_runs_inputs_are_its_arguments_and_their_checkpoints(tmp_path):
    for name in ("config.json", "run.json"):
        (tmp_path / name).touch()
    RunOptions(profile=tmp_path / "run.json").protect(tmp_path, "~nobody-at-all", "a" * 5000, "")
    for argument in (tmp_path, f"--file={tmp_path}/config.json"):
        with pytest.raises(CglaError, match="would replace the input"):
            RunOptions(profile=tmp_path / "config.json").protect(argument)


def report_into(path, *flags):
    with path.open("ab") as stdout:
        options = {"stdout": stdout, "stderr": subprocess.PIPE, "text": True, "timeout": 600}
        return subprocess.run([CGLA, "report", PROFILE, *flags], **options)


def test_a_page_on_standard_output_adds_to_a_log(tmp_path):
    (log := tmp_path / "log").write_text("precious\n")
    assert report_into(log, "-o", "/dev/stdout").returncode == 0
    assert log.read_text().lower().startswith("precious\n<!doctype html>")


def test_a_full_standard_output_is_one_line():
    result = report_into(Path("/dev/full"))
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith("cgla: No space left")


def test_a_page_is_not_named_as_another_format(tmp_path):
    assert "HTML, not .pdf" in failure(cgla("report", PROFILE, "-o", tmp_path / "figure.pdf"))
    assert list(tmp_path.iterdir()) == []


def test_progress_drops_an_estimate_that_the_run_has_passed(monkeypatch, capsys):
    monkeypatch.setattr(_serving, "LINE_INTERVAL", 0)
    report = _serving._progress_lines(3_400_000_000)
    report(10**9)
    report(27_500_000_000)
    assert capsys.readouterr().err == "1.0 of about 3.4 GMAC done\n27.5 GMAC done\n"
