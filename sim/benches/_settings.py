"""What a bench is told by the process that starts its simulator."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Self

from ...rtl import Config

_VARIABLE = "CGLA_BENCH"
NOTES_FILE = "notes.jsonl"  # In the working folder: what each test has checked.


def bench_module(name: str) -> str:
    return f"{__package__}._{name}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    config: Config
    seed: int = 0
    scale: float = 1  # Times the usual number of random cases.
    trace: str = ""  # The file that has the real operands.
    command: str = ""  # The one that repeats this run.
    pipe: int = -1  # The descriptor on which `CocotbLink` calls.

    def as_env(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self)), "COCOTB_RANDOM_SEED": str(self.seed)}

    @classmethod
    def from_env(cls) -> Self:
        fields = json.loads(os.environ[_VARIABLE])
        return cls(**fields | {"config": Config(**fields["config"])})
