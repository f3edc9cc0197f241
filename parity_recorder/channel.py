"""Events over a socket: a line of JSON, and then the bytes of each array in it."""

from __future__ import annotations

import dataclasses
import json
import os
import socket
import threading
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from . import events
from .meeting import events as meeting_events

_BUFFER = 1 << 22
_KINDS = vars(events) | vars(meeting_events)


def _packed(array: Any) -> tuple[Any, dict[str, Any]]:
    """Its elements in the order in which they lie, so that a transposed or broadcast array is not copied."""
    distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    order = sorted(range(array.ndim), key=lambda axis: -distinct.strides[axis])
    packed = np.asarray(distinct.transpose(order), order="C")
    return packed, {"dtype": array.dtype.str, "packed": packed.shape, "order": order, "shape": array.shape}


def encode(event: Any) -> list[Any]:
    """The buffers to write."""
    arrays = []

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            packed, description = _packed(value)
            arrays.append(packed.reshape(-1).view(np.uint8))
            return {"$": "array", **description}
        return {"$": type(value).__name__, **vars(value)} if dataclasses.is_dataclass(value) else str(value)

    return [json.dumps(event, default=plain).encode() + b"\n", *arrays]


def decode(stream: IO[bytes]) -> Iterator[Any]:
    """The events of a stream. One that is cut off ends it."""

    def revived(fields: dict[str, Any]) -> Any:
        kind = fields.pop("$", None)
        if kind != "array":
            return fields if kind is None else _KINDS[kind](**fields)
        packed = np.empty(fields["packed"], fields["dtype"])
        if stream.readinto(packed.reshape(-1).view(np.uint8)) < packed.nbytes:  # type: ignore[attr-defined]
            raise EOFError
        array = packed.transpose(np.argsort(fields["order"]).tolist())
        return array if list(array.shape) == fields["shape"] else np.broadcast_to(array, fields["shape"])

    try:
        while (line := stream.readline()).endswith(b"\n"):
            yield json.loads(line, object_hook=revived)
    except (EOFError, ConnectionError):
        return


class SocketSink:
    """Connects at its first event, so that a launcher which computes nothing is not heard of."""

    def __init__(self, address: str, hello: events.Hello) -> None:
        self._address, self._hello = address, hello
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._socket: socket.socket | None = None
        self._lock = threading.RLock()

    def send(self, event: Any) -> None:
        buffers = encode(event)
        with self._lock:
            try:
                if self._socket is None:
                    self._socket = socket.socket(socket.AF_UNIX)
                    self._socket.settimeout(None)
                    self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER)
                    self._socket.connect(self._address)
                    buffers = [*encode(self._hello), *buffers]
                for buffer in buffers:
                    self._socket.sendall(buffer)
            except OSError:
                # The command that started this program is gone, and nothing else would stop it.
                os._exit(1)
