"""`parity gate`: decide whether a run is worse than its baseline."""

from pathlib import Path

import click

from harness.cli._options import PATH, baseline_option, history_option, out_option, strict_option


@click.command()
@click.argument("results", type=PATH)
@baseline_option
@click.option(
    "--require",
    multiple=True,
    metavar="NAME,...",
    help="Adapters, devices or ADAPTER/DEVICE pairs on which something must have been judged.",
)
@strict_option
@out_option
@history_option
def command(
    results: Path,
    baseline: Path | None,
    require: tuple[str, ...],
    strict: bool,
    out: Path | None,
    history: tuple[Path, ...],
) -> None:
    """Fail if a run is worse than its baseline.

    New failures, changed known differences and lost coverage block. RESULTS is a results.json or a report folder.
    Without a baseline, every failure is new.
    """
    from harness.gate import judge
    from harness.store import read_run, render, write_report

    names = [name.strip() for group in require for name in group.split(",")]
    if not all(names):
        raise click.BadParameter("a name is empty", param_hint="--require")
    if history and out is None:
        raise click.UsageError("--history shows only on the page, so it needs --out")
    run = read_run(results)
    old = read_run(baseline) if baseline else None
    earlier = [read_run(path) for path in history]
    judgement = judge(run, old, require=names, strict=strict)
    click.echo(render("changes", run, baseline=old, judgement=judgement))
    if out:
        write_report(run, out, baseline=old, history=earlier, judgement=judgement)
    raise SystemExit(0 if judgement.passed else 1)
