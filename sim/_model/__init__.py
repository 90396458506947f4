"""The lane's results bit for bit, and its clocks, without simulating gates."""

from .link import ModelLink
from .timing import time_list

__all__ = ["ModelLink", "time_list"]
