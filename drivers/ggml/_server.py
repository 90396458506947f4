"""Python's end of the plug-in's connection: it runs the matmuls on a `Device`, and counts them."""

import json
import mmap
import os
import re
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import Device, Weights
from .._errors import CglaError
from ._profile import Op, Profile
from ._trace import W_ROWS, Sampler, Trace, spread_rows

SEND_TIMEOUT = 60  # Seconds.
OLDEST_GGML, NEWEST_GGML = (0, 9), (0, 21)
_FLOATS = {"f16": np.float16, "f32": np.float32}


@dataclass(frozen=True)
class _Operand:
    """A `w` for `Device.matmul`, and rows of it for the trace, since a handle hides its own."""

    w: np.ndarray | Weights
    rows: np.ndarray


class Server:
    """Serves every process of one run. `on_progress` hears the MACs so far after each matmul."""

    def __init__(
        self, device: Device, on_progress: Callable[[int], None] = lambda macs: None
    ) -> None:
        self.device = device
        self.profile = Profile(device)
        self.loaded = False
        self._on_progress = on_progress
        self._sampler = Sampler()
        self._warnings: set[str] = set()

    def trace(self) -> Trace:
        return Trace(dict(self.profile.calls), self._sampler.samples())

    def greet(self, version: str) -> None:
        self.loaded = True
        if not OLDEST_GGML <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_GGML:
            self._warn_once(f"the plug-in is not made for ggml {version}, which may crash")

    def multiply(
        self, op: Op, w: np.ndarray | _Operand, x: np.ndarray
    ) -> tuple[np.ndarray, _Operand]:
        """Return the result, and what to pass as `w` the next time if `op.weights`."""
        before = self.device.counters
        try:
            if isinstance(w, np.ndarray):
                resident = self.device.upload(w, op.type) if op.weights else w
                w = _Operand(resident, spread_rows(w, W_ROWS))
            y = self.device.matmul(w.w, x, op.type)
        except ValueError as error:
            shape = f"{op.type} matmul with M={op.m}, N={op.n}, K={op.k}"
            raise CglaError(f"the lane cannot run a {shape}: {error}") from error
        self._sampler.offer(op, w.rows, x)
        self.profile.add(op, self.device.counters - before)
        self._on_progress(sum(self.profile.macs.values()))
        return y, w

    def count_on_host(self, op: Op) -> None:
        if op not in self.profile.calls:
            self._warn_once(self._why_on_host(op))
        self.profile.add(op)
        self._on_progress(sum(self.profile.macs.values()))

    def _why_on_host(self, op: Op) -> str:
        if op.op == "flash_attn_ext":
            return "fused attention runs on the CPU; turn it off with -nfa or -fa off"
        if op.op != "mul_mat":
            return f"the lane has no kernel for {op.op}, so it runs on the CPU"
        if op.type not in self.device.matmul_types:
            return f"the lane has no kernel for {op.type}, so those matmuls run on the CPU"
        return f"the program keeps some {op.type} matmuls on the CPU"

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            print(f"cgla: warning: {warning}", file=sys.stderr)


class Connection:
    """One process's socket, shared memory and weights. `_channel.h` is the other end."""

    def __init__(self, server: Server, peer: socket.socket) -> None:
        self._server = server
        self._peer = peer
        self._file = os.memfd_create("cgla")
        self._memory: mmap.mmap | bytes = b""
        self._unread = b""
        self._weights: dict[int, _Operand] = {}
        peer.settimeout(SEND_TIMEOUT)
        with suppress(ConnectionError):  # A death is reported by the program's exit status.
            socket.send_fds(peer, [b"."], [self._file])

    def close(self) -> None:
        self._peer.close()
        os.close(self._file)
        self._weights.clear()

    def serve(self) -> bool:
        """Handle the messages that have arrived. False once the process has hung up."""
        data = b""
        with suppress(ConnectionError):
            data = self._peer.recv(1 << 16)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for message in map(json.loads, lines):
            match message["kind"]:
                case "hello":
                    self._server.greet(message["version"])
                    self._answer()
                case "lane":
                    self._multiply(Op.from_json({**message["op"], "where": "lane"}), message)
                    self._answer()
                case "host":
                    self._server.count_on_host(Op.from_json({**message["op"], "where": "host"}))
                case "forget":
                    del self._weights[message["handle"]]
        return bool(data)

    def _multiply(self, op: Op, message: dict[str, Any]) -> None:
        if len(self._memory) != (size := os.fstat(self._file).st_size):
            self._memory = mmap.mmap(self._file, size)
        x = np.ndarray((*op.batch, op.n, op.k), _FLOATS[op.x_type], self._memory)
        w = self._weights.get(message["handle"])
        if w is None:
            shape = (*op.w_batch, op.m, message["row_bytes"])
            rows = np.ndarray(shape, np.uint8, self._memory, message["w_at"])
            w = rows.view(_FLOATS.get(op.type, np.uint8))
        y, w = self._server.multiply(op, w, x)
        if op.weights:
            self._weights[message["handle"]] = w
        np.ndarray((*op.batch, op.n, op.m), np.float32, self._memory)[...] = y

    def _answer(self) -> None:
        with suppress(ConnectionError):
            self._peer.send(b".", socket.MSG_NOSIGNAL)
