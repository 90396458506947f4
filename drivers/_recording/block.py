"""What `Device.record` does."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .._host import CglaError, check_writable, protect_inputs
from .recorder import Recordable, Recorder
from .timeline import Timeline, save_events

FilePath = str | os.PathLike[str]
_CLAIMED: dict[Path, str] = {}  # The outputs of the blocks that are under way.


def check_outputs(outputs: Mapping[str, Path | None], claimed: Mapping[Path, str] = {}) -> None:
    """Refuse now what could not be written. `outputs` are by the names that the user gave."""
    names = dict(claimed)
    for name, path in outputs.items():
        if path:
            check_writable(path)
            if (other := names.setdefault(path.resolve(), name)) != name:
                raise CglaError(f"{other} and {name} both name {path}; give each its own file")


@contextmanager
def claiming(**outputs: FilePath | None) -> Iterator[dict[str, Path]]:
    """Yield those that are given, as absolute paths, since the block may change its folder."""
    paths = {name: Path(path).absolute() for name, path in outputs.items() if path is not None}
    try:
        check_outputs(paths, _CLAIMED)
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        protect_inputs([script], outputs=paths.values())
    except CglaError as error:
        raise ValueError(str(error)) from None
    claims = {path.resolve(): f"another record's {name}" for name, path in paths.items()}
    _CLAIMED.update(claims)
    try:
        yield paths
    finally:
        for path in claims:
            del _CLAIMED[path]


@contextmanager
def recording(device: Recordable, paths: Mapping[str, Path]) -> Iterator[None]:
    """Write the files if the block ends well."""
    recorder = Recorder(device, times_program=True)
    timeline = Timeline(recorder, device) if "perfetto" in paths else None
    try:
        yield
    finally:
        recorder.stop()
    if "profile" in paths:
        recorder.profile().save(paths["profile"])
    if "trace" in paths:
        recorder.trace().save(paths["trace"])
    if timeline:
        save_events(timeline.events(), paths["perfetto"])
