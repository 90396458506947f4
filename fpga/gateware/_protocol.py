"""The frames on the serial line. The bridge and the host both read their layout from here.

A frame is a header, a payload and their CRC-32, escaped as in SLIP, with `END` on either side.
The host sends a request and waits; the board answers a sound request and ignores any other.
"""

from amaranth.lib import data, enum

VERSION = 1
BAUD = 3_000_000  # The most that the ULX3S's FT231X can do.
BURST_BYTES = 2048
CRC_BYTES = 4

END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE = 0xC0, 0xDB, 0xDC, 0xDD


class Command(enum.IntEnum, shape=4):
    HELLO = 0  # Starts a session, and reads the `Greeting`.
    READ_REGISTERS = 1
    READ_MEMORY = 2
    WRITE_REGISTERS = 3
    WRITE_MEMORY = 4


WRITES = (Command.WRITE_REGISTERS, Command.WRITE_MEMORY)


class Outcome(enum.IntEnum, shape=4):
    REQUEST = 0  # Not an answer, so that an echo cannot pass for one.
    DONE = 1
    BUS_ERROR = 2
    STRANGER = 3  # The board has been reset, or has greeted another host.


class Header(data.Struct):
    """An answer repeats its request's header, but for the `outcome`."""

    command: 4
    outcome: 4
    session: 32  # Never zero, which is a board's after a reset.
    sequence: 16  # A write with the last request's number is answered, but not done again.
    address: 32
    length: 16  # Of a write's payload, or of the answer's to a read.


class Greeting(data.Struct):
    version: 32
    memory_bytes: 32


HEADER_BYTES = Header.as_shape().size // 8
GREETING_BYTES = Greeting.as_shape().size // 8
