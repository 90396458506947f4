import errno
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cgla.drivers._host import cache as _cache
from cgla.drivers._host.errors import CglaError


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CGLA_CACHE", str(tmp_path))


def fill(folder):
    (folder / "file").write_text("whole")


def test_an_entry_appears_only_when_it_is_whole(tmp_path):
    def build(folder):
        fill(folder)
        assert not _cache.entry("kind", "key").exists()

    assert _cache.cached("kind", "key", build) == tmp_path / "kind" / "key"
    assert (_cache.cached("kind", "key", pytest.fail) / "file").read_text() == "whole"


def test_two_first_runs_build_once():
    started, builds = threading.Barrier(2), []

    def build(folder):
        builds.append(folder)
        threading.Event().wait(0.2)

    def first_run(_):
        started.wait(timeout=60)
        return _cache.cached("kind", "key", build)

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(first_run, range(2)))) == 1
    assert len(builds) == 1


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space"), CglaError)],
)
def test_a_failed_build_leaves_nothing(tmp_path, fault, raised):
    def build(folder):
        fill(folder)
        raise fault

    with pytest.raises(raised):
        _cache.cached("kind", "key", build)
    assert [path for path in (tmp_path / "kind").iterdir() if path.suffix != ".lock"] == []
    assert (_cache.cached("kind", "key", fill) / "file").exists()


def test_what_a_killed_build_left_is_cleared(tmp_path):
    leftover = tmp_path / "kind" / ".key.partial-old"
    leftover.mkdir(parents=True)
    _cache.cached("kind", "key", fill)
    assert not leftover.exists()


def test_keys_depend_on_how_the_parts_are_split():
    assert _cache.content_key("ab", "c") != _cache.content_key("a", "bc")
    assert _cache.content_key("ab") == _cache.content_key(b"ab")


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "file").write_text("who"),
        lambda folder: (folder / "file").unlink(),
        lambda folder: [file.write_text("") for file in folder.iterdir()],
    ],
)
def test_a_damaged_entry_is_never_used(damage):
    folder = _cache.cached("kind", "key", fill)
    damage(folder)
    with pytest.raises(CglaError, match=f"damaged; delete {folder}"):
        _cache.cached("kind", "key", fill)
