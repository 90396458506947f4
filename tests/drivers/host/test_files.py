import os

import pytest
from cgla.drivers._host.errors import CglaError
from cgla.drivers._host.files import atomic_write, check_writable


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


@pytest.mark.parametrize(("name", "cause"), [(".", "is a folder"), ("gone/out", "no folder")])
def test_a_hopeless_output_is_refused_at_once(tmp_path, name, cause):
    with pytest.raises(CglaError, match=cause):
        check_writable(tmp_path / name)
