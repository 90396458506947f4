"""What every run of a ggml program shares: its progress, its summary and its output files."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress
from rich.console import Console

from ..drivers import Device
from ..drivers._errors import CglaError
from ..drivers._files import check_writable
from ..drivers.ggml._profile import Profile
from ..drivers.ggml._server import Server

LINE_INTERVAL = 30  # Seconds between lines of progress, where there can be no bar.
_CLOCK_SOURCES = {
    "model": "predicted by the model",
    "rtl": "measured on RTL",
    "cocotb": "measured on RTL",
}


def check_outputs(profile: Path | None, trace: Path | None) -> None:
    if profile and trace and profile.resolve() == trace.resolve():
        raise CglaError(f"--profile and --trace both name {trace}; give each its own file")
    for path in filter(None, (profile, trace)):
        check_writable(path)


@contextmanager
def serving(
    device: Device, *, profile: Path | None, trace: Path | None, expected_macs: int | None = None
) -> Iterator[Server]:
    """Yield a server for one run. If that ends well, write its files and print its summary.

    There is a bar only with `expected_macs`, since other programs write to the terminal themselves.
    """
    start = time.monotonic()
    with _progress(expected_macs) as on_progress:
        server = Server(device, on_progress)
        yield server
    print(summary(server.profile, time.monotonic() - start), file=sys.stderr)
    if profile:
        server.profile.save(profile)
    if trace:
        server.trace().save(trace)


def summary(profile: Profile, seconds: float) -> str:
    lane, host = profile.macs["lane"], profile.macs["host"]
    lines = [f"MACs:   {lane:,} on the lane, {host:,} on the host, in {seconds:.1f} s"]
    if cycles := profile.counters.cycles:
        source = _CLOCK_SOURCES.get(profile.backend, f"measured on {profile.backend}")
        units = profile.config.lanes * profile.config.units
        lines += [
            f"Clocks: {cycles:,}, {source}",
            f"Rate:   {lane / units / cycles:.2f} MACs per unit per clock, over {units} units",
        ]
    return "\n".join(lines)


@contextmanager
def _progress(expected_macs: int | None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if not expected_macs or not console.is_interactive:
        yield _progress_lines(expected_macs)
        return
    with progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # Redirected results would go to stderr.
    ) as bar:
        task = bar.add_task("Starting", total=expected_macs)
        # The total is an estimate, so the bar stops short of its end.
        yield lambda macs: bar.update(
            task, completed=min(macs, 0.99 * expected_macs), description=f"{macs / 1e9:.1f} GMAC"
        )


def _progress_lines(expected_macs: int | None) -> Callable[[int], None]:
    last = time.monotonic()
    total = f" of about {expected_macs / 1e9:.1f}" if expected_macs else ""

    def report(macs: int) -> None:
        nonlocal last
        if time.monotonic() - last >= LINE_INTERVAL:
            last = time.monotonic()
            print(f"{macs / 1e9:.1f}{total} GMAC done", file=sys.stderr)

    return report
