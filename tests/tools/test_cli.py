import subprocess
import sys

import pytest
from processes import cgla, failure


def test_help_imports_nothing_heavy():
    argv = [sys.executable, "-E", "-c", "import sys, cgla.tools.cli; print(*sys.modules)"]
    modules = subprocess.check_output(argv, text=True, timeout=60).split()
    assert "typer" in modules
    assert {"numpy", "amaranth", "av", "cgla.drivers"}.isdisjoint(modules)


def test_no_arguments_list_the_commands():
    result = cgla()
    assert result.returncode == 0
    assert all(name in result.stdout for name in ("transcribe", "run", "model", "doctor"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["transcript"], "No such command"),
        (["transcribe"], "Missing argument"),
        (["transcribe", "a.wav", "--units", "many"], "--units"),
        (["model", "two\nlines"], "there is no model"),
    ],
)
def test_a_mistake_is_one_line(arguments, cause):
    assert cause in failure(cgla(*arguments))
