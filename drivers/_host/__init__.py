"""The cache, downloads, outside programs, files and errors."""

from . import cache, native, programs
from .errors import CglaError, DeviceError
from .files import atomic_write, check_writable, protect_inputs
from .programs import ProgramError

__all__ = [
    "CglaError",
    "DeviceError",
    "ProgramError",
    "atomic_write",
    "cache",
    "check_writable",
    "native",
    "programs",
    "protect_inputs",
]
