"""Requests and replies between two interpreters: a line of JSON and the bytes of some arrays, never pickles."""

from __future__ import annotations

import json
import math
import socket
import subprocess
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Callable, Dict, Mapping, Sequence, Tuple

import numpy as np

Message = Tuple[Dict[str, Any], Dict[str, np.ndarray]]

_TAIL_BYTES = 2000
_EXIT_SECONDS = 5


class BridgeError(Exception):
    """A fault with a known cause, on either side. Its `args` are a code and a message."""


def send(link: Connection, head: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    link.send_bytes(b"".join([json.dumps([head, layout]).encode(), b"\n", *(a.tobytes() for a in arrays.values())]))


def receive(link: Connection) -> Message:
    line, _, body = link.recv_bytes().partition(b"\n")
    head, layout = json.loads(line)
    arrays, at = {}, 0
    for name, dtype, shape in layout:
        arrays[name] = np.frombuffer(body, dtype, math.prod(shape), at).reshape(shape).copy()
        at += arrays[name].nbytes
    return head, arrays


def serve(handle: int, answer: Callable[[dict[str, Any], dict[str, np.ndarray]], Message]) -> None:
    """Reply to each request until the other side is gone."""
    with Connection(handle) as link, suppress(EOFError, ConnectionError):
        while True:
            request = receive(link)
            try:
                reply = answer(*request)
            except BridgeError as error:
                reply = {"error": error.args}, {}
            send(link, *reply)


class Server:
    """A child process that calls `serve` with its last argument. It stays in our process group, to die with us."""

    def __init__(self, name: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._name = name
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
            try:
                self.process = subprocess.Popen(
                    [*command, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=subprocess.STDOUT,
                    env=variables,
                    pass_fds=[theirs.fileno()],
                )
            except OSError as error:
                self._output.close()
                raise BridgeError("no-python", f"Cannot start {name} with `{command[0]}`: {error.strerror}.") from None
            self._link = Connection(ours.detach())

    def ask(self, head: Mapping[str, Any], **arrays: np.ndarray) -> Message:
        try:
            send(self._link, head, arrays)
            reply = receive(self._link)
        except (EOFError, ConnectionError):
            raise BridgeError("env-error", self._exit_message()) from None
        if "error" in reply[0]:
            raise BridgeError(*reply[0]["error"])
        return reply

    def close(self) -> None:
        self._link.close()
        self._output.close()
        self.process.kill()
        self.process.wait()

    def _exit_message(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        self.process.kill()
        status = self.process.wait()
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._output.seek(max(self._output.seek(0, 2) - _TAIL_BYTES, 0))
        output = self._output.read().decode(errors="replace").strip()
        return f"The process for {self._name} {ending}." + (f" Its last output:\n{output}" if output else "")
