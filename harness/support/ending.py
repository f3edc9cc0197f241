"""How any command ends when it is stopped, or cannot write what it has to say."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

INTERRUPTED = 130


@contextlib.contextmanager
def on_stop_signals(handler: Any) -> Iterator[None]:
    """A CI system cancels a job with SIGTERM, which deserves the same care as Ctrl-C."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """After a signal the block unwinds, which removes its workers and temporary files, and the status is 130."""
    signals = []

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    try:
        with on_stop_signals(stop):
            yield
    except KeyboardInterrupt:
        signals.append(signal.SIGINT)
    except BaseException:
        # A library that is being imported can turn the interrupt into an error of its own, or swallow it.
        if not signals:
            raise
    if signals:
        with contextlib.suppress(OSError):
            print("Interrupted.", file=sys.stderr)
        raise SystemExit(INTERRUPTED)


@contextlib.contextmanager
def safe_output() -> Iterator[None]:
    """What the terminal's encoding lacks is escaped, and a full disk gives a message and the status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        yield
    except OSError as error:
        place = f"{error.filename!r}: " if error.filename else ""
        with contextlib.suppress(OSError):
            print(f"Error: cannot read or write: {place}{error.strerror or error}", file=sys.stderr)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                # Or else Python would try again as it exits, and fail with another status.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise SystemExit(2) from None
