"""`parity merge`: one report from the shards of a run."""

from pathlib import Path

import click

from harness.cli._options import PATH


@click.command()
@click.argument("parts", type=PATH, nargs=-1, required=True)
@click.option(
    "--out", type=PATH, metavar="DIR", default="parity-report", show_default=True, help="Where the report goes."
)
def command(parts: tuple[Path, ...], out: Path) -> None:
    """Join shards or other partial runs into one report.

    Each part is a results file or a report folder, and may cover other cases, adapters or devices. If a shard is
    missing, the report is written as incomplete and the exit status is 1, as it is for any unexpected result.
    """
    from harness.gate import judge, merge_runs
    from harness.gate.merge import missing_shards
    from harness.store import read_run, render, write_report

    runs = [read_run(part) for part in parts]
    merged = merge_runs(runs)
    judgement = judge(merged)
    write_report(merged, out, judgement=judgement)
    click.echo(render("terminal", merged, judgement=judgement))
    if missing := missing_shards(runs):
        count = next(run.shard.count for run in runs if run.shard)
        click.echo("Missing: " + ", ".join(f"shard {index}/{count}" for index in missing), err=True)
    raise SystemExit(0 if judgement.passed else 1)
