"""What the flow needs to know about a board."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..rtl import Config


def _plain_led(platform: Any, index: int) -> Any:
    return platform.request("led", index, dir="-")


@dataclass(frozen=True, kw_only=True)
class Board:
    platform: Callable[[], Any]  # From amaranth-boards: an ECP5 with a `uart`.
    loader_name: str  # As openFPGALoader knows it.
    revisions: Mapping[str, str] = field(default_factory=dict, hash=False)  # Their loader names.
    config: Config
    clock_mhz: int
    memory_kb: int  # A power of two.
    reset_button: str
    led: Callable[[Any, int], Any] = _plain_led
    held_high: Callable[[Any], list[Any]] = lambda platform: []  # Pins that must not float.
