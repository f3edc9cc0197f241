"""`parity fuzz`: look for differences in random cases."""

import contextlib
import functools
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli._options import (
    PATH,
    POSITIVE,
    adapters_option,
    device_option,
    jobs_option,
    known_option,
    memory_limit_option,
    timeout_option,
)
from harness.runner.settings import Settings, default_jobs, parse_names, parse_size
from harness.runner.workers import Workers
from harness.support.ending import INTERRUPTED, on_stop_signals

if TYPE_CHECKING:
    from harness.fuzz.campaign import FuzzOptions

_FOR_THE_REPORT = 2.0


@click.command(context_settings={"show_default": True})
@adapters_option
@click.option("--seed", type=click.IntRange(min=0), metavar="N", default=0, help="It decides every case.")
@click.option("--seconds", type=POSITIVE, metavar="N", default=60, help="For all of it, shrinking included.")
@click.option("--out", type=PATH, metavar="DIR", default="parity-report", help="Where the report and findings go.")
@device_option
@click.option("--strict", is_flag=True, help="Treat known differences as new ones.")
@known_option
@jobs_option
@timeout_option
@memory_limit_option
def command(
    adapters: tuple[str, ...],
    seed: int,
    seconds: int,
    out: Path,
    device: str,
    strict: bool,
    known: tuple[Path, ...],
    jobs: int | None,
    timeout: float,
    memory_limit: str | None,
) -> None:
    """Run random small cases until time is up. Shrink each new finding, and write its case file and script."""
    deadline, labels = (
        time.monotonic() + seconds - min(_FOR_THE_REPORT, seconds / 10),
        parse_names(adapters, "--adapters"),
    )
    limit = None if memory_limit is None else parse_size(memory_limit)
    with Workers(Settings(jobs=jobs or default_jobs(1), timeout=timeout, memory_limit=limit, rerun=False)) as workers:
        workers.start_early(labels)

        from harness.cli._running import warn
        from harness.fuzz.campaign import FuzzOptions
        from harness.runner.targets import default_labels

        chosen = labels or default_labels(warn)
        options = FuzzOptions(
            adapters=chosen, device=device, seed=seed, deadline=deadline, out=out, known=known, strict=strict
        )
        status = _carry_out(options, workers, labels)
    raise SystemExit(status)


def _carry_out(options: "FuzzOptions", workers: Workers, named: list[str]) -> int:
    from harness.cli._running import warn
    from harness.fuzz.campaign import Campaign
    from harness.fuzz.summary import summary
    from harness.gate import Kind, judge
    from harness.known.record import KnownDifferences
    from harness.runner.environment import required_names
    from harness.runner.pool import Pool
    from harness.store import check_writable, write_report

    pool = Pool(known=KnownDifferences.load(options.known), workers=workers)
    pool.warm(options.adapters)
    check_writable(options.out)
    campaign, complete = Campaign(options, pool, functools.partial(click.echo, err=True)), False
    with contextlib.suppress(KeyboardInterrupt):
        campaign.explore()
        complete = True
    with on_stop_signals(signal.SIG_IGN):
        run = campaign.run(complete)
        run.required = required_names(named, options.device)
        judgement = judge(run)
        write_report(run, options.out, judgement=judgement)
        click.echo("\n".join([*summary(campaign.triage, campaign.cases_run), f"Report: {options.out / 'index.html'}"]))
    for change in judgement.by_kind().get(Kind.MISSING, ()):
        warn(change.message)
    if not campaign.triage.exercised:
        warn("NOTHING WAS CHECKED: every cell was skipped, or time ran out before the first one ended.")
    return int(not (judgement.passed and campaign.triage.exercised)) if complete else INTERRUPTED
