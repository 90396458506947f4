import subprocess
import sys
from pathlib import Path

import pytest
from cgla.tools._speech import demo_clip

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_study_of_tiny_meets_the_papers_shares(tmp_path):
    argv = [sys.executable, "-m", "examples.imax_study", demo_clip(), "-o", tmp_path]
    text = subprocess.check_output([*argv, "--models", "tiny.en"], cwd=ROOT, text=True, timeout=900)
    rows = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("|")]
    ours, paper = (
        [float(cell) for row in rows if row[1:3] == ["packed", source] for cell in row[3:]]
        for source in ("ours", "paper")
    )
    assert len(ours) == 6
    assert ours == pytest.approx(paper, abs=8)
    assert text.count("\n## ") == 3
