"""A serial port, through pyserial."""

import errno
import os
import termios
from collections.abc import Iterator
from contextlib import contextmanager

import serial

from ..drivers import DeviceError
from .gateware._protocol import BAUD

_REMEDIES = {
    errno.ENOENT: "plug the board in, and see `pyserial-ports` for its port",
    errno.EACCES: "join the port's group, which is usually dialout",
    errno.EAGAIN: "another program is using it",
}


class SerialLine:
    def __init__(self, name: str) -> None:
        self.name = name
        try:
            self._port = serial.Serial(name, BAUD, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            code = getattr(error, "errno", None)
            cause = (
                os.strerror(code) if code else f"it is not a serial port that can do {BAUD} baud"
            )
            remedy = _REMEDIES.get(code or 0, "check the port")
            raise DeviceError(f"cannot open {name}: {cause}; {remedy}") from error

    def send(self, data: bytes, timeout: float) -> None:
        with self._attached():
            self._port.write_timeout = timeout
            self._port.write(data)

    def receive(self, timeout: float) -> bytes:
        with self._attached():
            self._port.timeout = timeout
            first = self._port.read(1)
            return first + self._port.read(self._port.in_waiting)

    def close(self) -> None:
        self._port.close()

    @contextmanager
    def _attached(self) -> Iterator[None]:
        try:
            yield
        except (OSError, termios.error) as error:
            raise DeviceError(f"the board on {self.name} has gone; check its cable") from error
