"""The host's end of the serial protocol: one request and its answer at a time."""

import secrets
import time
import zlib
from collections.abc import Iterator
from typing import Protocol

from ..drivers import DeviceError
from ..drivers._runtime import pack, unpack
from .gateware import _protocol
from .gateware._protocol import BAUD, CRC_BYTES, HEADER_BYTES, WRITES, Command, Header, Outcome

ATTEMPTS = 5  # Each waits twice as long as the last.
LATENCY = 0.25  # Seconds that USB and a busy host may add to any answer.
_MARGIN = 3  # Times what the measured rate predicts.
_RATE_MEMORY = 0.9  # How much of the measurements so far outlasts each new one.

END, _ESCAPE = bytes([_protocol.END]), bytes([_protocol.ESCAPE])
_ESCAPED_END = _ESCAPE + bytes([_protocol.ESCAPED_END])
_ESCAPED_ESCAPE = _ESCAPE + bytes([_protocol.ESCAPED_ESCAPE])


class Line(Protocol):
    """What is needed of a serial port. A failure raises `DeviceError`."""

    name: str

    def send(self, data: bytes, timeout: float) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """Whatever has come, or nothing after `timeout` seconds."""
        ...

    def close(self) -> None: ...


def encode(header: dict[str, int], payload: bytes) -> bytes:
    body = pack(Header, header).to_bytes(HEADER_BYTES, "little") + payload
    body += zlib.crc32(body).to_bytes(CRC_BYTES, "little")
    return END + body.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(END, _ESCAPED_END) + END


def decode(frame: bytes) -> tuple[dict[str, int], bytes] | None:
    """The header and payload of what lies between two `END`s, unless it is damaged."""
    frame = frame.replace(_ESCAPED_END, END).replace(_ESCAPED_ESCAPE, _ESCAPE)
    body, checksum = frame[:-CRC_BYTES], int.from_bytes(frame[-CRC_BYTES:], "little")
    if len(body) < HEADER_BYTES or zlib.crc32(body) != checksum:
        return None
    return unpack(Header, int.from_bytes(body[:HEADER_BYTES], "little")), body[HEADER_BYTES:]


class Exchange:
    """Repeats a request until its answer comes. Time-outs follow the rate that it measures."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._session = 1 + secrets.randbelow(2**32 - 1)
        self._sequence = 0
        self._unfinished = b""
        self._seconds, self._bytes = 10 / BAUD, 1.0
        self._has_answered = False

    @property
    def bytes_per_second(self) -> float:
        """Recent frames' bytes over their time, latency included."""
        return self._bytes / self._seconds

    def request(self, command: Command, address: int, length: int, payload: bytes = b"") -> bytes:
        self._sequence = (self._sequence + 1) % 2**16
        header = {
            "command": command,
            "outcome": Outcome.REQUEST,
            "session": self._session,
            "sequence": self._sequence,
            "address": address,
            "length": length,
        }
        frame = encode(header, payload)
        wanted = 0 if command in WRITES else length
        size = len(frame) + HEADER_BYTES + wanted + CRC_BYTES
        for attempt in range(ATTEMPTS):
            timeout = (LATENCY + _MARGIN * size / self.bytes_per_second) * 2**attempt
            # Timing from the first attempt would take lost frames for slowness, and feed on itself.
            start = time.perf_counter()
            self._line.send(frame, timeout)
            for answer, data in self._frames(timeout):
                outcome = answer["outcome"]
                if outcome == Outcome.REQUEST or answer != header | {"outcome": outcome}:
                    continue  # An echo, or the answer to an earlier request.
                self._check(outcome, command, address)
                if len(data) != wanted:
                    continue
                self._measure(size, time.perf_counter() - start)
                self._has_answered = True
                return data
        if self._has_answered:
            raise DeviceError(f"the board on {self._line.name} stopped answering; check its cable")
        raise DeviceError(
            f"no cgla board answers on {self._line.name}; check the port, and run `cgla flash`"
        )

    def _frames(self, timeout: float) -> Iterator[tuple[dict[str, int], bytes]]:
        deadline = time.perf_counter() + timeout
        while (left := deadline - time.perf_counter()) > 0 and (data := self._line.receive(left)):
            *frames, self._unfinished = (self._unfinished + data).split(END)
            yield from filter(None, map(decode, frames))

    def _check(self, outcome: int, command: Command, address: int) -> None:
        if outcome == Outcome.STRANGER:
            raise DeviceError(
                f"the board on {self._line.name} was reset, or another program took it;"
                " open it again"
            )
        if outcome != Outcome.DONE:
            action = command.name.lower().replace("_", " ")
            raise DeviceError(f"the board could not {action} at 0x{address:X}")

    def _measure(self, size: int, seconds: float) -> None:
        self._seconds = self._seconds * _RATE_MEMORY + seconds
        self._bytes = self._bytes * _RATE_MEMORY + size
