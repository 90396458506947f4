"""Install conda-forge packages: `python _conda.py FOLDER PREFIX SPEC...`.

The files go to FOLDER, patched to work once it is renamed to PREFIX. This is a process of its own
because rattler's threads cannot be interrupted, and would go on writing after Ctrl-C.
Progress goes to stderr, if that is a terminal, and the cause of a failure to stdout.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import rattler


async def install(folder: Path, prefix: Path, specs: list[str]) -> None:
    # After a failure, rattler's threads may still be writing there.
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as downloads:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index"), show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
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
