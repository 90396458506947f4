"""The user's cache: folders that are built once and appear atomically."""

import glob
import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import filelock
import platformdirs

from .errors import CglaError

LOCK_TIMEOUT = 3600  # Seconds: longer than the slowest download or build.
_SIZES = ".sizes.json"  # Of the files at the top of an entry, when it was built.
_SOURCE_SUFFIXES = (".py", ".h", ".cpp")


def root() -> Path:
    moved = os.environ.get("CGLA_CACHE")
    return Path(moved).expanduser().absolute() if moved else platformdirs.user_cache_path("cgla")


def entry(kind: str, key: str) -> Path:
    """Where an entry is, or will be. If the folder exists, it is complete."""
    return root() / kind / key


def content_key(*parts: str | bytes) -> str:
    """A file name that changes whenever any part, or the split between parts, does."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:24]


def code_key(*packages: ModuleType) -> str:
    """Changes with any edit to the packages' sources."""
    files = [file for each in packages for file in sorted(Path(each.__path__[0]).rglob("*"))]
    return content_key(*(file.read_bytes() for file in files if file.suffix in _SOURCE_SUFFIXES))


def stamp_key(path: Path, files: Iterable[Path]) -> str:
    """Changes when the user's `files` at `path` do, without reading gigabytes at each run."""
    stats = [file.stat() for file in files if file.exists()]
    stamps = [f"{stat.st_size} {stat.st_mtime_ns}" for stat in stats]
    return content_key(bytes(path.resolve()), *stamps)


def cached(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """Return an entry's folder. If there is none, `build` fills one that is then renamed to it."""
    folder = entry(kind, key)
    if folder.is_dir():
        _check_whole(folder)
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _lock(folder):
            if not folder.is_dir():
                _build_aside(folder, build)
    except OSError as error:
        raise CglaError(
            f"cannot fill the cache at {folder}: {error}; free some space or set CGLA_CACHE"
        ) from error
    return folder


def _lock(folder: Path) -> filelock.AcquireReturnProxy:
    lock = filelock.FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        return lock.acquire(timeout=1)
    except filelock.Timeout:
        print(f"Waiting for another process to finish {folder}", file=sys.stderr)
    try:
        return lock.acquire(timeout=LOCK_TIMEOUT)
    except filelock.Timeout:
        raise CglaError(f"another process still holds {lock.lock_file}; end it and retry") from None


def _build_aside(folder: Path, build: Callable[[Path], None]) -> None:
    # Each try has its own name, because a killed one's compiler may still be writing.
    prefix = f".{folder.name}.partial-"
    for leftover in folder.parent.glob(glob.escape(prefix) + "*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(
        prefix=prefix, dir=folder.parent, ignore_cleanup_errors=True
    ) as scratch:
        partial = Path(scratch, "entry")  # Unlike `scratch`, it gets the user's usual permissions.
        partial.mkdir()
        build(partial)
        sizes = {file.name: file.stat().st_size for file in partial.iterdir() if file.is_file()}
        (partial / _SIZES).write_text(json.dumps(sizes))
        partial.rename(folder)


def _check_whole(folder: Path) -> None:
    """A power cut or a cleaner can shorten a file, and loading half a library is a crash."""
    if not (folder / _SIZES).exists():  # An earlier version built it.
        return
    with suppress(FileNotFoundError, ValueError):
        sizes = json.loads((folder / _SIZES).read_bytes())
        if all((folder / name).stat().st_size == size for name, size in sizes.items()):
            return
    raise CglaError(f"the cache is damaged; delete {folder}, which is then made again")
