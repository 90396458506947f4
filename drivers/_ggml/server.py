"""Python's end of the plug-in's connection: it runs the ops on a `Device`, and counts them."""

import json
import mmap
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._device import Device
from .._host import CglaError
from .._recording import ATTENTION, MATMUL, Label, Op, Recorder, Sampler, Stage, Trace, spread_rows
from ..kernels import Weights
from . import kernels, oracle

SEND_TIMEOUT = 60  # Seconds.
KEPT_ROWS = 128
OLDEST_GGML, NEWEST_GGML = (0, 9), (0, 21)
_DTYPES = {"f16": np.float16, "f32": np.float32, "i32": np.int32}


@dataclass(frozen=True)
class _Operand:
    """A `w` for `Device.matmul`, and rows of it for samples, since a handle hides its own."""

    w: np.ndarray | Weights
    rows: np.ndarray


class _Declined(Exception):
    """The plug-in is to compute this op on the CPU."""


class Server:
    """Serves every process of one run.

    `on_operands` gets each matmul's type, up to `KEPT_ROWS` rows of its `w`, and its `x`.
    """

    def __init__(self, device: Device, *, takes_all_ops: bool = False) -> None:
        if takes_all_ops and not set(kernels.FEATURES) <= set(device.config.features):
            features = " and ".join(kernels.FEATURES)
            raise CglaError(f"--ops all needs a lane with the features {features}; leave it out")
        self.device = device
        self.takes_all_ops = takes_all_ops
        self.recorder = Recorder(device)
        self.on_operands: Callable[[str, np.ndarray, np.ndarray], None] = lambda *_: None
        self.loaded = False
        self._sampler = Sampler()
        self._warnings: set[str] = set()
        self._declined: set[str] = set()

    def trace(self) -> Trace:
        return self.recorder.trace(self._sampler.samples(oracle.dot_products))

    def greet(self, version: str) -> None:
        self.loaded = True
        if not OLDEST_GGML <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_GGML:
            self._warn_once(f"the plug-in is not made for ggml {version}, which may crash")

    def multiply(
        self, op: Op, tensor: str, w: np.ndarray | _Operand, x: np.ndarray
    ) -> tuple[np.ndarray, _Operand]:
        """Return the result, and what to pass as `w` the next time if `op.weights`."""
        with self._declining(op, tensor), self.device.labelled(Label(op, tensor)):
            if isinstance(w, np.ndarray):
                resident = self.device.upload(w, op.type) if op.weights else w
                w = _Operand(resident, spread_rows(w, KEPT_ROWS))
            y = self.device.matmul(w.w, x, op.type)
        self._sampler.offer(op, w.rows, x)
        self.on_operands(op.type, w.rows, x)
        return y, w

    def run_kernel(self, op: Op, tensor: str, operands: Sequence[np.ndarray]) -> np.ndarray:
        with self._declining(op, tensor), self.device.labelled(Label(op, tensor)):
            return kernels.apply(self.device, op, operands)

    @contextmanager
    def _declining(self, op: Op, tensor: str) -> Iterator[None]:
        """Only the driver knows what fits the lane. What it refuses is counted as the host's."""
        try:
            yield
        except ValueError as error:
            if (kind := f"{op.type} {op.op}") not in self._declined:
                self._declined.add(kind)
                self._warn_once(f"some {kind} ops run on the CPU, as the lane cannot: {error}")
            self.recorder.add_host(replace(op, where="host", shapes=(), parameters=()), tensor)
            raise _Declined from error

    def count_on_host(self, op: Op, tensor: str) -> None:
        if op.call_macs and not self.recorder.has_seen(op):
            self._warn_once(self._why_on_host(op))
        self.recorder.add_host(op, tensor)

    def _why_on_host(self, op: Op) -> str:
        if op.op == ATTENTION and self.takes_all_ops:
            return "the lane has no kernel for this form of fused attention, so it runs on the CPU"
        if op.op == ATTENTION:
            return (
                "fused attention runs on the CPU; with an F16 cache, use --ops all, or give it -nfa"
                " or -fa off"
            )
        if op.op != MATMUL:
            return f"the lane has no kernel for {op.op}, so it runs on the CPU"
        if op.type not in self.device.matmul_types:
            return f"the lane has no kernel for {op.type}, so those matmuls run on the CPU"
        return f"the program keeps some {op.type} matmuls on the CPU"

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            print(f"cgla: warning: {warning}", file=sys.stderr)


class Connection:
    """One process's socket, shared memory and weights. `channel.h` is the other end."""

    def __init__(self, server: Server, peer: socket.socket) -> None:
        self._server = server
        self._peer = peer
        self._file = os.memfd_create("cgla")
        self._memory: mmap.mmap | bytes = b""
        self._unread = b""
        self._weights: dict[int, _Operand] = {}
        self._stage: Stage = ""
        self._cpu_ns = 0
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
            self._charge_program(message["cpu_ns"])
            match message["kind"]:
                case "hello":
                    with self._answering():
                        self._server.greet(message["version"])
                case "pass":
                    self._begin_pass(message["tokens"])
                case "kernel":
                    with self._answering():
                        self._run_kernel(message)
                case "matmul":
                    with self._answering():
                        self._multiply(*self._op(message, "lane"), message)
                case "host":
                    self._server.count_on_host(*self._op(message, "host"))
                case "forget":
                    self._weights.pop(message["handle"], None)  # A declined op leaves none.
        return bool(data)

    def _charge_program(self, cpu_ns: int) -> None:
        if cpu_ns > self._cpu_ns:  # A forked child shares the socket, and its clock restarts.
            self._server.recorder.program_seconds[self._stage] += (cpu_ns - self._cpu_ns) / 1e9
            self._cpu_ns = cpu_ns

    def _begin_pass(self, tokens: int) -> None:
        self._stage = "generation" if tokens == 1 and self._stage else "prompt"
        self._server.recorder.tokens[self._stage] += tokens

    def _op(self, message: dict[str, Any], where: str) -> tuple[Op, str]:
        op = Op.from_json({**message["op"], "where": where, "stage": self._stage})
        return op, bytes.fromhex(message["tensor"]).decode(errors="replace")

    def _multiply(self, op: Op, tensor: str, message: dict[str, Any]) -> None:
        self._map_memory()
        x = np.ndarray((*op.batch, op.n, op.k), _DTYPES[op.x_type], self._memory)
        w = self._weights.get(message["handle"])
        if w is None:
            shape = (*op.w_batch, op.m, message["row_bytes"])
            rows = np.ndarray(shape, np.uint8, self._memory, message["w_at"])
            w = rows.view(_DTYPES.get(op.type, np.uint8))
        y, w = self._server.multiply(op, tensor, w, x)
        if op.weights:
            self._weights[message["handle"]] = w
        np.ndarray((*op.batch, op.n, op.m), np.float32, self._memory)[...] = y

    def _run_kernel(self, message: dict[str, Any]) -> None:
        self._map_memory()
        operands = [
            np.ndarray(each["shape"], _DTYPES[each["type"]], self._memory, each["at"])
            for each in message["operands"]
        ]
        op, tensor = self._op(message, "lane")
        shapes = tuple(operand.shape for operand in operands)
        op = replace(op, shapes=shapes, parameters=tuple(message["parameters"]))
        y = self._server.run_kernel(op, tensor, operands)
        np.ndarray(y.shape, np.float32, self._memory)[...] = y

    def _map_memory(self) -> None:
        if len(self._memory) != (size := os.fstat(self._file).st_size):
            self._memory = mmap.mmap(self._file, size)

    @contextmanager
    def _answering(self) -> Iterator[None]:
        answer = b"n"
        with suppress(_Declined):
            yield
            answer = b"y"
        with suppress(ConnectionError):
            self._peer.send(answer, socket.MSG_NOSIGNAL)
