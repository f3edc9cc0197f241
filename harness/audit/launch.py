"""Runs a command with the recorder in each Python that it starts, and gives their events. No process outlives it."""

import collections
import contextlib
import dataclasses
import json
import os
import queue
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Self

import psutil

import parity_recorder
from harness.adapter.registry import load_adapter, require_supported
from harness.errors import InputError
from parity_recorder.attaching import ORDERS_FILE, SOCKET_FILE
from parity_recorder.channel import decode
from parity_recorder.events import Hello, Orders, Stopped

_MARK = "PARITY_RECORDER_FOLDER"
"""Every process of the command inherits it, whatever group or session it moves to."""
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_LONGEST_FOLDER = 80
"""The whole path of a socket has room for about 100 bytes."""
_TAIL = 4000
_POLL = 0.05
_GRACE = 10.0
"""Seconds that a stopped program has to unwind."""
_CLOSED = object()


class Launch:
    """A context manager. Reading `events` slowly slows the command down, so nothing piles up."""

    def __init__(self, words: Sequence[str], orders: Orders, timeout: float) -> None:
        """`timeout` is the seconds allowed without an op. Before the first one, output counts as progress too."""
        self._words, self._orders, self.timeout = list(words), orders, timeout
        self.exit_status: int | None = None
        self._events: queue.Queue[tuple[Hashable, Any]] = queue.Queue(1)
        self._tail: collections.deque[bytes] = collections.deque(maxlen=_TAIL)
        self._last_output = time.monotonic()
        self._threads: list[threading.Thread] = []
        self._open: set[Hashable] = set()
        self._is_over = False

    @property
    def output(self) -> str:
        """The end of what it wrote."""
        return b"".join(self._tail)[-_TAIL:].decode(errors="replace")

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            parent = None if len(os.fsencode(tempfile.gettempdir())) < _LONGEST_FOLDER else "/tmp"
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="parity-", dir=parent)))
            package = Path(parity_recorder.__file__)
            shutil.copyfile(package.with_name("startup.py"), self._folder / "sitecustomize.py")
            (self._folder / ORDERS_FILE).write_text(json.dumps(dataclasses.asdict(self._orders)))
            self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(str(self._folder / SOCKET_FILE))
            self._listener.listen(128)
            self._listener.setblocking(False)
            self._process = self._start(package)
            stack.callback(self._end)
            for stream, echo in ((self._process.stdout, sys.stdout), (self._process.stderr, sys.stderr)):
                self._in_thread(self._pass_on, stream, echo)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *raised: object) -> None:
        self._stack.close()

    def _start(self, package: Path) -> "subprocess.Popen[bytes]":
        words, environment = self._words[self._words[:1] == ["env"] :], dict(os.environ)
        # Or else `env PYTHONPATH=src python ...` would take the recorder off the path.
        while words and _ASSIGNMENT.match(words[0]):
            environment.update([words.pop(0).split("=", 1)])  # type: ignore[list-item]
        words = self._words if words and words[0].startswith("-") else words
        if not words:
            raise InputError("the command is empty")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self._folder), environment.get("PYTHONPATH")]))
        environment |= {_MARK: str(self._folder), "PARITY_RECORDER_PACKAGE": str(package), "PYTHONUNBUFFERED": "1"}
        try:
            return subprocess.Popen(
                words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
            )
        except OSError as error:
            hint = "; put `python` before it" if words[0].endswith(".py") else ""
            raise InputError(f"cannot run {words[0]}: {error.strerror}{hint}") from None

    def _in_thread(self, work: Any, *arguments: Any) -> None:
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _pass_on(self, stream: IO[bytes], echo: IO[str]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 1 << 16):
                self._tail.append(chunk[-_TAIL:])
                self._last_output = time.monotonic()
                with contextlib.suppress(OSError, ValueError):
                    echo.write(chunk.decode(errors="replace"))
                    echo.flush()

    def _read(self, connection: socket.socket, sender: Hashable) -> None:
        with connection, connection.makefile("rb") as stream:
            try:
                for event in decode(stream):
                    self._put(sender, event)
            except Exception as error:
                self._put(sender, error)
        self._put(sender, _CLOSED)

    def _put(self, sender: Hashable, event: Any) -> None:
        while not self._is_over:
            with contextlib.suppress(queue.Full):
                return self._events.put((sender, event), timeout=_POLL)
        return None

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                connection, sender = self._listener.accept()[0], object()
                connection.setblocking(True)
                self._open.add(sender)
                self._in_thread(self._read, connection, sender)

    def events(self) -> Iterator[tuple[Hashable, Any]]:
        """Each with the process that sent it. They end when the command does, is stopped or hangs."""
        heard, stopped, last_event, is_killed = set[Hashable](), set[Hashable](), time.monotonic(), False
        while True:
            self.exit_status = self._process.poll() if self.exit_status is None and not is_killed else self.exit_status
            has_ended = self.exit_status is not None or is_killed
            self._accept()
            try:
                sender, event = self._events.get(timeout=_POLL)
            except queue.Empty:
                if has_ended and not self._open:
                    return
                quiet = time.monotonic() - (last_event if heard else max(last_event, self._last_output))
                # Another rank may wait for one that was stopped. A child may outlive the command.
                if not is_killed and quiet > (min(_GRACE, self.timeout) if stopped or has_ended else self.timeout):
                    is_killed = True
                    self._kill()
                continue
            if isinstance(event, Exception):
                raise event
            if event is _CLOSED:
                self._open.discard(sender)
            else:
                if isinstance(event, Hello):
                    require_supported(load_adapter(event.framework), event.version)
                    heard.add(sender)
                stopped.update([sender] * isinstance(event, Stopped))
                yield sender, event
            last_event = time.monotonic()

    def _kill(self) -> None:
        """Again and again, since a process may start another meanwhile."""
        while doomed := [each for each in psutil.process_iter() if self._is_ours(each)]:
            for each in doomed:
                with contextlib.suppress(psutil.Error):
                    each.kill()
            time.sleep(_POLL / 5)
        self._process.kill()
        self._process.wait()

    def _is_ours(self, process: psutil.Process) -> bool:
        try:
            is_in_session = os.getsid(process.pid) == self._process.pid
            is_ours = is_in_session or process.environ().get(_MARK) == str(self._folder)
            return is_ours and process.status() != psutil.STATUS_ZOMBIE
        except (psutil.Error, OSError):
            return False

    def _end(self) -> None:
        self._is_over = True
        self._kill()
        for thread in self._threads:
            thread.join(1)
