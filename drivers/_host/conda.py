"""Install conda-forge packages: `python conda.py FOLDER PREFIX SPEC...`.

The files go to FOLDER, patched to work once it is renamed to PREFIX. This is a process of its own
because rattler's threads cannot be interrupted, and would go on writing after Ctrl-C.
Progress goes to stderr, if that is a terminal, and the cause of a failure to stdout.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler

# No version meets this, which keeps out the CUDA builds. They are gigabytes larger, would take
# ops from the lane, and may be preferred even where there is no GPU.
_NO_CUDA = "cuda-version <0"


async def solve(channel: str, specs: list[str], index: Path) -> list[rattler.RepoDataRecord]:
    return await rattler.solve(
        [channel],
        specs,
        gateway=rattler.Gateway(cache_dir=index, show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
        constraints=[_NO_CUDA],
    )


async def install(folder: Path, prefix: Path, specs: list[str]) -> None:
    # After a failure, rattler's threads may still be writing there.
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as downloads:
        records = await solve("conda-forge", specs, Path(downloads, "index"))
        await rattler.install(
            records,
            folder,
            alternative_target_prefix=prefix,
            cache_dir=Path(downloads, "packages"),
            show_progress=True,
        )


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # Rattler's exceptions share no base class.
        print(*str(error).split())
        sys.exit(1)
