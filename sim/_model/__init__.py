"""The lane's results bit for bit, and its clocks, without simulating gates."""

from .link import ModelLink

__all__ = ["ModelLink"]
