import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ORDER = ["rtl", "drivers", "fpga", "sim", "tools"]


def folders_imported_by(path):
    depth = len(path.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == depth:
            yield from [node.module.split(".")[0]] if node.module else [a.name for a in node.names]
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("cgla."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_those_above_it(folder):
    allowed = ORDER[: ORDER.index(folder) + 1]
    sources = list((ROOT / folder).rglob("*.py"))
    assert sources
    for path in sources:
        assert set(folders_imported_by(path)) <= set(allowed), path


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (path.parent for top in ORDER for path in (ROOT / top).rglob("__init__.py"))
    assert set(listed) == {".".join(("cgla", *each.relative_to(ROOT).parts)) for each in folders}
