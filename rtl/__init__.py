"""The lane in Amaranth, its configuration and its ISA."""

from ._config import Config

__all__ = ["Config"]
