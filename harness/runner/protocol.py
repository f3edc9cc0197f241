"""What a worker and its parent share. Messages are plain data, as their Pythons may differ.

worker: (READY, None) once its framework is imported, or (BROKEN, reason)
parent: a request, as `Cell.request` makes it
worker: (BEGAN, the framework's version), then (DONE, the result as JSON)

Before READY and each DONE, the worker sends (LOADED, what `Recorder.news` gives).
"""

import itertools
import mmap
import struct
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from harness.results import Phase

VERSION = 2
READY, BROKEN, BEGAN, LOADED, DONE = "ready", "broken", "began", "loaded", "done"

_LAYOUT = struct.Struct("<Qq8s1024s")
BEACON_SIZE = _LAYOUT.size


class Position(NamedTuple):
    beats: int
    """Changes with every announcement."""
    step: int
    node: str | None
    phase: "Phase"


class Beacon:
    """Where a worker has got to, in shared memory, which is cheap to write and outlasts a crash."""

    def __init__(self, descriptor: int) -> None:
        self._memory = mmap.mmap(descriptor, BEACON_SIZE)
        self._beats = itertools.count(1)

    def announce(self, step: int, node: str | None, phase: "Phase") -> None:
        _LAYOUT.pack_into(self._memory, 0, next(self._beats), step, phase.encode(), (node or "").encode())

    def clear(self) -> None:
        self._memory[:] = bytes(BEACON_SIZE)

    def read(self) -> Position:
        beats, step, phase, node = _LAYOUT.unpack_from(self._memory)
        name = node.rstrip(b"\0").decode(errors="replace")
        # A kill can cut an announcement short.
        whole = phase.rstrip(b"\0") in (b"backward", b"state", b"update")
        return Position(beats, step, name or None, phase.rstrip(b"\0").decode() if whole else "forward")

    def close(self) -> None:
        self._memory.close()
