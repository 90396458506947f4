"""The host side: one driver for every link."""

from ._counters import Counters
from ._device import Device, open_device
from ._errors import DeviceError
from ._link import Link
from .matmul._weights import Weights

__all__ = ["Counters", "Device", "DeviceError", "Link", "Weights", "open_device"]
