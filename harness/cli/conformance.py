"""`parity conformance`: hold one adapter to all that it declares."""

import functools
from pathlib import Path

import click

from harness.cli._options import PATH, POSITIVE, device_option, jobs_option, known_option, strict_option, timeout_option
from harness.errors import InputError
from harness.runner.settings import Settings, default_jobs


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
    that no case exercised is a failure.
    """
    from harness.adapter.registry import load_adapter, missing_framework
    from harness.cli._running import INTERRUPTED, run_once
    from harness.conformance import conformance_suite, judge_conformance, unexercised
    from harness.runner.crew import Crew
    from harness.runner.session import Plan
    from harness.runner.suite import Selection
    from harness.store import check_writable, read_run

    settings, adapter = Settings(jobs=jobs or default_jobs(1), timeout=timeout), load_adapter(name)
    if reason := missing_framework(adapter):
        raise InputError(f"{name}: {reason}")
    check_writable(out)
    with Crew(settings) as crew:
        crew.start(name)
        suite = conformance_suite(adapter, out / "generated", seed, count)
        plan = Plan(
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
        judging = functools.partial(judge_conformance, adapter)
        status = run_once(plan, crew, warm=False, judging=judging) if suite.names else 1
    if status == INTERRUPTED:
        raise SystemExit(status)
    click.echo(
        f"Cases: {suite.generated:,} generated and {len(suite.names) - suite.generated:,} shipped; "
        f"{suite.left_out:,} more shipped ones need what {name} does not declare."
    )
    declared = [*adapter.ops, *adapter.optimizers]
    untried = unexercised(adapter, read_run(out)) if suite.names else declared
    if status or untried:
        click.echo(f"{name} does not conform." + (f" Never exercised: {', '.join(untried)}." if untried else ""))
        raise SystemExit(1)
    counts = [_counted(len(adapter.ops), "op"), _counted(len(adapter.optimizers), "optimizer")]
    click.echo(f"{name} conforms in all that it declares: {' and '.join(counts)}.")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
