"""The link, device memory, command lists, running them, and counters."""

from .commands import Bounds, CommandList, Move, Run, Stage, Walk
from .counters import PHASES, Counters
from .double_buffer import Task
from .encoding import as_bytes, pack, unpack
from .executor import FIRST_INPUT, IMAGE, OUTPUT, Executor, Job
from .forecast import announce_run
from .lanes import Lanes
from .link import Link
from .memory import Resident

__all__ = [
    "FIRST_INPUT",
    "IMAGE",
    "OUTPUT",
    "PHASES",
    "Bounds",
    "CommandList",
    "Counters",
    "Executor",
    "Job",
    "Lanes",
    "Link",
    "Move",
    "Resident",
    "Run",
    "Stage",
    "Task",
    "Walk",
    "announce_run",
    "as_bytes",
    "pack",
    "unpack",
]
