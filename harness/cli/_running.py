"""What `parity run` shows while it works, and how it ends."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator

import click

from harness.errors import InputError
from harness.gate import Kind, judge
from harness.results import Run
from harness.runner.session import RunOptions, Session
from harness.runner.targets import find_targets
from harness.runner.watch import Watcher
from harness.runner.workers import Workers
from harness.store import check_writable, render, write_report
from harness.support.ending import INTERRUPTED, on_stop_signals
from harness.support.text import printable


def warn(message: str) -> None:
    click.secho(f"Warning: {printable(message)}", err=True, fg="yellow", bold=True)


def run_once(options: RunOptions, workers: Workers, *, warm: bool, finish: Callable[[Run], Run] | None = None) -> int:
    """`finish` adds to the run before it is judged."""
    return _carry_out(Session(options, workers, warn, warm=warm), options, finish)


def run_on_edits(options: RunOptions, workers: Workers) -> int:
    """Run until Ctrl-C, and give the status of the last run. Bad input waits for the edit that mends it."""
    status = INTERRUPTED
    with contextlib.suppress(KeyboardInterrupt), on_stop_signals(signal.default_int_handler):
        watcher = Watcher(options, find_targets(options.adapters, workers.settings), workers)
        while True:
            try:
                session = Session(options, workers, warn, warm=True, code=watcher.code)
                watcher.follow_data(header.origin for header in session.headers)
                status = _carry_out(session, options)
            except InputError as error:
                click.echo(f"Error: {error}", err=True)
                status = 2
            if status == INTERRUPTED:
                break
            click.echo("Watching for edits. Ctrl-C stops.", err=True)
            if watcher.wait():
                workers.close()
    return status


def _carry_out(session: Session, options: RunOptions, finish: Callable[[Run], Run] | None = None) -> int:
    check_writable(options.out)
    with contextlib.suppress(KeyboardInterrupt), _progress(len(session.cells)) as show:
        unexpected = 0
        for result in session.results():
            unexpected += result.is_unexpected(options.strict)
            show(unexpected)
    # A second Ctrl-C must not cost the report.
    with on_stop_signals(signal.SIG_IGN):
        run = finish(session.run()) if finish else session.run()
        judgement = judge(run)
        write_report(run, options.out, judgement=judgement)
        if run.complete:
            session.clear_journal()
        click.echo(render("terminal", run, judgement=judgement))
        _tell(run, session, options)
    if not run.complete:
        return INTERRUPTED
    # Whether all the shards are there is for `parity merge` to say.
    return int(any(kind.blocks and kind is not Kind.LONE_SHARD for kind in judgement.by_kind()))


def _tell(run: Run, session: Session, options: RunOptions) -> None:
    reused = {"from the cache": sum(result.cached for result in run.results), "resumed": session.resumed}
    remarks = [f"{count:,} of {len(session.cells):,} cells {how}" for how, count in reused.items() if count]
    click.echo(f"Report: {options.out / 'index.html'}" + (f" ({', '.join(remarks)})" if remarks else ""))
    if not run.complete:
        warn(f"interrupted after {len(run.results):,} of {len(session.cells):,} cells; --resume goes on.")
    elif not run.results:
        warn("this shard has no case.")


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call after each cell, with the number of unexpected results so far."""
    if not sys.stderr.isatty():
        yield lambda unexpected: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), "cells", TimeElapsedColumn(), "[red]{task.description}"
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=total)

        def show(unexpected: int) -> None:
            bar.update(task, advance=1, description=f"{unexpected:,} unexpected" if unexpected else "")

        yield show
