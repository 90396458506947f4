"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import CglaError


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block ends without an exception."""
    check_writable(path)
    if _is_stream(path):
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()  # Write through a symbolic link, as a shell would.
    partial = target.with_name(f".cgla-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(target)
    except OSError as error:
        raise _unwritable(path, error.strerror or str(error)) from error
    finally:
        partial.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Refuse now an output that could not be written at the end of a long run."""
    folder = path.resolve().parent
    if path.is_dir():
        raise _unwritable(path, "it is a folder")
    if _is_stream(path):
        return
    if not folder.is_dir():
        raise _unwritable(path, f"there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise _unwritable(path, "its folder is read-only")


def _is_stream(path: Path) -> bool:
    """Renaming over /dev/null or a pipe would destroy it."""
    return path.is_char_device() or path.is_fifo()


def _unwritable(path: Path, cause: str) -> CglaError:
    return CglaError(f"cannot write {path}: {cause}; choose another path")
