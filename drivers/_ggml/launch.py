"""Start a ggml program with the plug-in, and serve it until it ends."""

import os
import secrets
import selectors
import signal
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO

from .._host import CglaError, native, programs
from .server import Connection, Server

POLL_INTERVAL = 0.05  # Seconds between looks at a program that is sending nothing.
_SOURCES = ("plugin.cpp", "abi.h", "channel.h", "supported.h")
# The other backends keep pointers into the plug-in, so it must outlive a `dlclose`.
_FLAGS = ("-O1", "-pthread", "-fvisibility=hidden", "-Wl,-z,nodelete")


def plugin() -> Path:
    sources = {name: Path(__file__).with_name(name).read_text() for name in _SOURCES}
    return native.shared_library(sources, _SOURCES[0], _FLAGS)


def launch(
    argv: Sequence[str | Path],
    server: Server,
    *,
    patience: float,
    env: Mapping[str, str] = os.environ,
    stdin: IO[bytes] | None = None,
    on_output: Callable[[bytes], None] | None = None,
) -> str:
    """Run a program to its end, with its matmuls on `server`'s device.

    With `on_output`, that gets its stdout as it comes, and its stderr is returned. Without, it
    keeps both streams. It may go `patience` seconds without a matmul or output; the time that the
    lane takes does not count.
    """
    name = Path(argv[0]).name
    address = f"cgla-{secrets.token_hex(16)}"
    env = {
        **env,
        "GGML_BACKEND_PATH": str(plugin()),
        "CGLA_SOCKET": address,
        "CGLA_TYPES": " ".join(server.device.matmul_types),
        **({"CGLA_ALL_OPS": "1"} if server.takes_all_ops else {}),
    }
    with tempfile.TemporaryFile() as log:
        streams = {"stdout": subprocess.PIPE, "stderr": log} if on_output else {}
        with (
            closing(_Switchboard(server, address)) as switchboard,
            programs.started(argv, what=name, env=env, stdin=stdin, **streams) as process,
        ):
            if process.stdout and on_output:
                switchboard.relay(process.stdout, on_output)
            if not switchboard.serve(process, patience):
                raise CglaError(f"{name} did nothing for {patience:g} s, and was ended; try again")
        log.seek(0)
        messages = log.read().decode(errors="replace")
    if process.returncode:
        raise _failure(name, process.returncode, messages)
    if not server.loaded:
        raise CglaError(
            f"{name} did not load the plug-in, so nothing ran on the lane; it must use ggml as a"
            " shared library and call ggml_backend_load_all (give llama.cpp -dev CGLA)"
        )
    return messages


def _failure(name: str, returncode: int, messages: str) -> CglaError:
    cause = programs.ending(returncode)
    # A program that exits by itself ends with its reason, and then with what that made fail.
    last_words = messages.strip().splitlines()[-2:] if returncode > 0 else []
    if said := programs.error_line(messages) or "; ".join(last_words):
        cause += f" after: {said}"
    killed = returncode == -signal.SIGKILL
    remedy = "check the free memory, and try again" if killed else "check its arguments"
    error = programs.ProgramError(name, f"{cause}; {remedy}", messages)
    error.exit_status = returncode if returncode > 0 else 128 - returncode
    return error


class _Switchboard:
    """Listens for plug-ins, of which a script may start many, and for the program's output."""

    def __init__(self, server: Server, address: str) -> None:
        self._server = server
        self._resources = ExitStack()
        self._selector = self._resources.enter_context(selectors.DefaultSelector())
        # An abstract name leaves no file behind, and fits however long TMPDIR is.
        self._listener = self._resources.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(f"\0{address}")
        self._listener.listen()
        self._connections: set[Connection] = set()
        self._watch(self._listener, self._accept)

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        self._resources.close()

    def relay(self, pipe: IO[bytes], on_output: Callable[[bytes], None]) -> None:
        held = bytearray()

        def read() -> bool:
            data = os.read(pipe.fileno(), 1 << 16)
            held.extend(data)
            if self._server.loaded:  # Or else these may be the CPU's results.
                on_output(bytes(held))
                held.clear()
            return bool(data)

        self._watch(pipe, read)

    def serve(self, process: subprocess.Popen[bytes], patience: float) -> bool:
        """Return once the program has ended and all it sent is handled, or False if it hangs."""
        deadline = time.monotonic() + patience
        while True:
            ended = process.poll() is not None
            events = self._selector.select(0 if ended else POLL_INTERVAL)
            for key, _ in events:
                key.data()
                deadline = time.monotonic() + patience
            if not events and (ended or time.monotonic() > deadline):
                return ended

    def _watch(
        self,
        source: socket.socket | IO[bytes],
        handle: Callable[[], bool],
        finish: Callable[[], None] = lambda: None,
    ) -> None:
        def on_ready() -> None:
            if not handle():
                self._selector.unregister(source)
                finish()

        self._selector.register(source, selectors.EVENT_READ, on_ready)

    def _accept(self) -> bool:
        peer, _ = self._listener.accept()
        _, user, _ = struct.unpack(
            "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        if user != os.geteuid():  # Abstract sockets have no permissions.
            peer.close()
            return True
        connection = Connection(self._server, peer)
        self._connections.add(connection)

        def hang_up() -> None:
            self._connections.remove(connection)
            connection.close()

        self._watch(peer, connection.serve, hang_up)
        return True
