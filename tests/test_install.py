"""A wheel in a new environment, with nothing of the checkout on its path."""

import shutil
import subprocess
import sys

import pytest
from cgla.tools._speech import DEMO_WORDS, demo_clip
from test_layout import ORDER, ROOT


@pytest.mark.slow
def test_a_wheel_has_every_file_and_works_outside_the_checkout(tmp_path, monkeypatch):
    def run(program, *arguments):
        argv = [tmp_path / "env" / "bin" / program, *arguments]
        options = {"stdout": subprocess.PIPE, "text": True, "timeout": 800}
        return subprocess.run(argv, cwd=tmp_path, check=True, **options).stdout

    monkeypatch.delenv("PYTHONPATH", raising=False)
    source = tmp_path / "source"  # A copy, because pip builds in place.
    for folder in ORDER:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True, timeout=120)
    run("pip", "install", source)

    [installed] = tmp_path.glob("env/lib/*/site-packages/cgla")
    files = [path for folder in ORDER for path in (source / folder).rglob("*") if path.is_file()]
    assert [path for path in files if not (installed / path.relative_to(source)).exists()] == []
    assert run("cgla", "transcribe", demo_clip(), "--", "-ac", "256") == DEMO_WORDS + "\n"
    assert "pass" in run("cgla", "sim", "fma")
    run("cgla", "verilog", "--units", "4", "-o", "out")
    assert "module cgla(" in (tmp_path / "out" / "cgla.v").read_text()
