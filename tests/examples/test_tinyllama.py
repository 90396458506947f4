import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_docs_have_its_figure():
    argv = [sys.executable, "-m", "examples.tinyllama"]
    text = subprocess.check_output(argv, cwd=ROOT, text=True, timeout=600)
    # Every weight but the embedding's is used once.
    assert int(text.split()[0].replace(",", "")) == pytest.approx(1.1e9 - 32_000 * 2048, rel=0.03)
    assert re.findall(r"[\d.]+ s a token", text)[0] in (ROOT / "docs/llm.md").read_text()
