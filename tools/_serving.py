"""What every run of a ggml program shares: its progress, its summary and its output files."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich import progress
from rich.console import Console

from ..drivers import Device
from ..drivers._ggml import Server
from ..drivers._host import CglaError, check_writable, protect_inputs
from ..drivers._recording import Profile, Timeline
from ..sim._check import Check
from .codesign._findings import clock_source, link_traffic, stage_lines, time_estimate

LINE_INTERVAL = 30  # Seconds between lines of progress, where there can be no bar.
_CHECKPOINT_FILES = ("*config.json", "tokenizer*", "vocab.json", "*.safetensors*")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Outputs that could not be written are refused here, and not after a long run."""

    ops: str = "matmul"
    profile: Path | None = None
    trace: Path | None = None
    perfetto: Path | None = None
    check: int | None = None

    def __post_init__(self) -> None:
        flags: dict[Path, str] = {}
        for flag in ("profile", "trace", "perfetto"):
            if path := getattr(self, flag):
                check_writable(path)
                if (other := flags.setdefault(path.resolve(), flag)) != flag:
                    raise CglaError(
                        f"--{other} and --{flag} both name {path}; give each its own file"
                    )

    def protect(self, *arguments: Path | str) -> None:
        """Refuse an output that is standard input, or an argument's file or checkpoint."""
        # An argument may be any text, on which os.path, unlike Path, never raises.
        names = [name for each in map(str, arguments) for name in (each, each.partition("=")[2])]
        names += [os.path.expanduser(name) for name in names]  # noqa: PTH111
        folders = [Path(name) for name in names if name and os.path.isdir(name)]  # noqa: PTH112
        held = [file for each in folders for name in _CHECKPOINT_FILES for file in each.glob(name)]
        protect_inputs(
            [*names, *held, "/dev/stdin"], outputs=(self.profile, self.trace, self.perfetto)
        )


@contextmanager
def serving(
    device: Device, options: RunOptions, *, expected_macs: int | None = None, quiet: bool = False
) -> Iterator[Server]:
    """Yield a server for one run. If that ends well, write its files and print its summary.

    There is a bar only with `expected_macs`, since other programs write to the terminal themselves.
    """
    start = time.monotonic()
    server = Server(device, takes_all_ops=options.ops == "all")
    recorder = server.recorder
    timeline = options.perfetto and Timeline(recorder, device.config.lanes, device.clock_mhz)
    check = None if options.check is None else Check(options.check)
    if check:
        server.on_operands = check.offer
    if expected_macs:
        device.announce(expected_macs)
    with _progress(expected_macs) as on_progress:
        if not quiet:
            recorder.listeners.append(lambda _: on_progress(sum(recorder.macs.values())))
        yield server
    profile = server.recorder.profile()
    print(summary(profile, time.monotonic() - start, device.clock_mhz), file=sys.stderr)
    if options.profile:
        profile.save(options.profile)
    if options.trace:
        server.trace().save(options.trace)
    if options.perfetto and timeline:
        timeline.save(options.perfetto)
    if check:
        print(check.replay(device.config), file=sys.stderr)


def summary(profile: Profile, seconds: float, clock_mhz: float) -> str:
    lane, host, cycles = profile.macs.lane, profile.macs.host, profile.cycles
    lines = [f"MACs:   {lane:,} on the lane, {host:,} on the host, in {seconds:.1f} s"]
    if cycles:
        units = profile.config.lanes * profile.config.units
        lines += [
            f"Clocks: {cycles:,}, {clock_source(profile.backend)}",
            f"Rate:   {lane / units / cycles:.2f} MACs per unit per clock, over {units} units",
            f"Use:    the PEs issued an op in {profile.pe_use:.0%} of their clocks",
            f"Link:   {link_traffic(profile)}",
            f"Time:   {time_estimate(profile, clock_mhz)}",
            *stage_lines(profile, clock_mhz),
        ]
    if on_host := sorted({row.op for row in profile.ops if row.where == "host"}):
        lines.append(f"Host:   {', '.join(on_host)}")
    return "\n".join(lines)


@contextmanager
def _progress(expected_macs: int | None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if not expected_macs or not console.is_interactive:
        yield _progress_lines(expected_macs or 0)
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


def _progress_lines(expected_macs: int) -> Callable[[int], None]:
    last = time.monotonic()

    def report(macs: int) -> None:
        nonlocal last
        if time.monotonic() - last >= LINE_INTERVAL:
            last = time.monotonic()
            # Whisper decodes a window again when it doubts its words, so a run can outgrow this.
            total = f" of about {expected_macs / 1e9:.1f}" if macs < expected_macs else ""
            print(f"{macs / 1e9:.1f}{total} GMAC done", file=sys.stderr)

    return report
