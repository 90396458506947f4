"""The plug-in through which stock ggml programs reach a device."""

from . import oracle
from .launch import Interrupted, NotLoaded, launch, plugin
from .server import Server

__all__ = ["Interrupted", "NotLoaded", "Server", "launch", "oracle", "plugin"]
