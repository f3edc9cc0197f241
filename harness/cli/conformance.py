"""`parity conformance`: hold one adapter to all that it declares."""

import functools
from pathlib import Path

import click

from harness.cli._options import PATH, POSITIVE, device_option, jobs_option, known_option, strict_option, timeout_option
from harness.errors import InputError
from harness.runner.settings import Settings, default_jobs
from harness.support.ending import INTERRUPTED
from harness.support.text import counted


@click.command(context_settings={"show_default": True})
@click.argument("name", metavar="ADAPTER")
@click.option("--count", type=POSITIVE, metavar="N", default=20, help="Generated cases for each op and optimizer.")
@click.option("--seed", type=int, metavar="N", default=0, help="Of the generated cases.")
@device_option
@click.option("--out", type=PATH, metavar="DIR", default="parity-report", help="Where the report and the cases go.")
@known_option
@strict_option
@jobs_option
@timeout_option
def command(
    name: str,
    count: int,
    seed: int,
    device: str,
    out: Path,
    known: tuple[Path, ...],
    strict: bool,
    jobs: int | None,
    timeout: float,
) -> None:
    """Check every op and optimizer that an adapter declares.

    It runs the shipped cases that the adapter supports, and seeded cases made of its ops alone. An op or optimizer
    is a failure if one of its gradients, buffers or updates was never judged, or its cases were mostly unsupported.
    """
    from harness.adapter.registry import load_adapter, missing_framework
    from harness.cli._running import run_once
    from harness.fuzz.conformance import conformance_suite, judged_cases, with_shortfalls
    from harness.gate.coverage import unexercised_text
    from harness.results import Run
    from harness.runner.session import RunOptions
    from harness.runner.suite import Selection
    from harness.runner.workers import Workers
    from harness.store import check_writable, read_run

    settings, adapter = Settings(jobs=jobs or default_jobs(1), timeout=timeout), load_adapter(name)
    if reason := missing_framework(adapter):
        raise InputError(f"{name}: {reason}")
    check_writable(out)
    with Workers(settings) as workers:
        workers.start(name)
        suite = conformance_suite(adapter, out / "generated", seed, count)
        options = RunOptions(
            paths=suite.files,
            adapters=[name],
            device=device,
            data_dir=None,
            selection=Selection(suite.names),
            known=known,
            strict=strict,
            out=out,
            cache_dir=None,
            resume=False,
        )
        finish = functools.partial(with_shortfalls, adapter, suite)
        status = run_once(options, workers, warm=False, finish=finish) if suite.names else 1
    if status == INTERRUPTED:
        raise SystemExit(status)
    run = read_run(out) if suite.names else finish(Run())
    judged, generated = judged_cases(run), suite.generated.keys()
    click.echo(
        f"Cases judged: {len(generated & judged):,} of {len(generated):,} generated, "
        f"and {len(judged - generated):,} of {len(suite.names) - len(generated):,} shipped; "
        f"{suite.left_out:,} more shipped ones need what {name} does not declare."
    )
    if status:
        gaps = {"Never exercised": unexercised_text(run), "Barely exercised": ", ".join(run.barely_exercised)}
        lists = "".join(f" {title}: {names}." for title, names in gaps.items() if names)
        click.echo(f"{name} does not conform.{lists}")
        raise SystemExit(1)
    rest = ", forward only" if adapter.forward_only else f" and {counted(len(adapter.optimizers), 'optimizer')}"
    click.echo(f"{name} conforms in all that it declares: {counted(len(adapter.ops), 'op')}{rest}.")
