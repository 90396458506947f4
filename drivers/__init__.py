"""The host side: one driver for every link."""

from ._compiler import Weights
from ._device import Device, open_device
from ._host import DeviceError
from ._runtime import Counters, Link

__all__ = ["Counters", "Device", "DeviceError", "Link", "Weights", "open_device"]
