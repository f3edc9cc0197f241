"""What the commands that run a user's program show while they work, and how they end."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NoReturn

import click

from harness.results import CaseInfo, Result, Run
from harness.store import render
from harness.store.joining import add_to_report
from harness.support.ending import on_stop_signals

_SECONDS_BETWEEN = {True: 2.0, False: 15.0}
"""On a terminal, and in a log."""


@contextlib.contextmanager
def progress(state: Callable[[], str]) -> Iterator[Callable[[], None]]:
    """Gives a function to call often. It writes whole lines, since the program writes to the same terminal."""
    interval, started = _SECONDS_BETWEEN[sys.stderr.isatty()], time.monotonic()
    due = started + interval

    def show() -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + max(interval, (now - started) / 10)
            click.echo(f"parity: {state()}, {now - started:.0f} s", err=True)

    yield show


def finish(result: Result, info: CaseInfo, out: Path, strict: bool) -> NoReturn:
    """The status is this result's, whatever else the report holds."""
    with on_stop_signals(signal.SIG_IGN):
        add_to_report(out, result, info, strict=strict, named=True)
        alone = Run(results=[result], cases={result.case: info}, adapters=[result.adapter], strict=strict)
        click.echo(f"{render('terminal', alone)}\nReport: {out / 'index.html'}")
    raise SystemExit(int(result.is_unexpected(strict)))
