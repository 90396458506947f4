"""The plug-in through which stock ggml programs reach a device."""

from . import kernels, oracle
from .launch import Interrupted, launch, plugin
from .server import Server

__all__ = ["Interrupted", "Server", "kernels", "launch", "oracle", "plugin"]
