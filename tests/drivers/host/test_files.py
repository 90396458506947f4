import os
import zipfile
from pathlib import Path

import pytest
from cgla.drivers._host.errors import CglaError
from cgla.drivers._host.files import atomic_write, check_writable, protect_inputs


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_a_link_is_written_through(tmp_path):
    link = tmp_path / "link"
    link.symlink_to("target")
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (tmp_path / "target").read_text() == "new"


def test_a_pipe_is_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(pipe) as file:
            file.write(b"new")
        assert reader.read() == b"new"


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o640, 0o755])
def test_a_replaced_file_has_its_mode_from_the_first_byte(tmp_path, mode):
    path = tmp_path / "out"
    path.touch()
    path.chmod(mode)
    with atomic_write(path) as file:
        assert os.fstat(file.fileno()).st_mode & 0o777 == mode
        file.write(b"new")
    assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, "new")


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_an_open_file_is_added_to(tmp_path, mode):
    log = tmp_path / "log"
    with log.open(mode, buffering=0) as opened:
        (link := tmp_path / "link").symlink_to(f"/dev/fd/{opened.fileno()}")
        opened.write(b"before")
        with atomic_write(link) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("name", "text")
        opened.write(b"after")
    assert log.read_bytes().startswith(b"before") and log.read_bytes().endswith(b"after")
    assert zipfile.ZipFile(log).read("name") == b"text"
    with log.open("rb") as opened, pytest.raises(CglaError, match="only for reading"):
        check_writable(Path(f"/dev/fd/{opened.fileno()}"))


def test_a_full_device_is_one_line():
    with pytest.raises(CglaError, match="No space"), atomic_write(Path("/dev/full")) as file:
        file.write(b"new")


def test_an_input_is_protected_under_each_of_its_names(tmp_path):
    source, soft, hard, other = (tmp_path / name for name in ("source", "soft", "hard", "other"))
    source.touch()
    other.touch()
    soft.symlink_to(source)
    hard.hardlink_to(source)
    for name in (source, soft, hard):
        with pytest.raises(CglaError, match="would replace the input"):
            protect_inputs([None, name], outputs=[other, source])
    inputs = [source, "/dev/null", None, "a" * 300, "a\0", tmp_path / "new"]
    protect_inputs(inputs, outputs=[other, Path("/dev/null"), None, tmp_path / "new"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [(".", "is a folder"), ("gone/out", "no folder"), ("loop", "levels"), ("a" * 300, "too long")],
)
def test_a_hopeless_output_is_refused_at_once(tmp_path, name, cause):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(CglaError, match=cause):
        check_writable(tmp_path / name)
