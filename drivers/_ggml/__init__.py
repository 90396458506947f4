"""The plug-in through which stock ggml programs reach a device."""

from . import kernels, oracle
from .launch import launch, plugin
from .server import Server

__all__ = ["Server", "kernels", "launch", "oracle", "plugin"]
