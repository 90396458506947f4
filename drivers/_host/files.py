"""Output files that appear whole or not at all, and never in place of an input."""

import fcntl
import io
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import CglaError

_MOST_LINKS = 40  # Linux follows no more.


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block ends without an exception.

    A replaced file keeps its permissions. A pipe, a device or /dev/stdout is added to instead.
    """
    check_writable(path)
    with _explained(path), (_streaming if _is_stream(path) else _replacing)(path) as file:
        yield file


def check_writable(path: Path) -> None:
    """Refuse now an output that could not be written at the end of a long run."""
    with _explained(path):
        descriptor = _descriptor(path)
        if descriptor is not None and _is_read_only(descriptor):
            raise _unwritable(path, "it is open only for reading")
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(path.stat().st_mode):
                raise _unwritable(path, "it is a folder")
        if _is_stream(path):
            return
        folder = path.resolve().parent
        if not folder.is_dir():
            raise _unwritable(path, f"there is no folder {folder}")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise _unwritable(path, "its folder is read-only")


def protect_inputs(inputs: Iterable[Path | str | None], *, outputs: Iterable[Path | None]) -> None:
    """Refuse an output that is an input, by any of its names. An input need not be a file."""
    sources = {identity: path for path in inputs if (identity := _file_identity(path))}
    for output in outputs:
        if (identity := _file_identity(output)) in sources:
            raise CglaError(
                f"writing {output} would replace the input {sources[identity]}; choose another path"
            )


def _file_identity(path: Path | str | None) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        if path and stat.S_ISREG((status := Path(path).stat()).st_mode):
            return status.st_dev, status.st_ino
    return None


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    target = path.resolve()  # Write through a symbolic link, as a shell would.
    partial = target.with_name(f".cgla-{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                _take_permissions(file.fileno(), target.stat())
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _take_permissions(descriptor: int, old: os.stat_result) -> None:
    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):  # Only root may give a file to any group or user.
            os.fchown(descriptor, *owner)
    is_same_group = os.fstat(descriptor).st_gid == old.st_gid
    os.fchmod(descriptor, old.st_mode & (0o777 if is_same_group else 0o707))


@contextmanager
def _streaming(path: Path) -> Iterator[BinaryIO]:
    # A ZIP's writer seeks, which a file that is open for appending silently ignores.
    yield (content := io.BytesIO())
    # Opening /dev/stdout anew would empty the file behind it.
    descriptor = _descriptor(path)
    with path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as file:
        file.write(content.getbuffer())


def _is_stream(path: Path) -> bool:
    """Renaming over /dev/null, a pipe or the file behind /dev/stdout would destroy it."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _is_read_only(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def _descriptor(path: Path) -> int | None:
    """The open file of this process that a path such as /dev/stdout or /dev/fd/3 stands for."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == f"/proc/{os.getpid()}/fd":
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unwritable(path, error.strerror or str(error)) from error


def _unwritable(path: Path, cause: str) -> CglaError:
    return CglaError(f"cannot write {path}: {cause}; choose another path")
