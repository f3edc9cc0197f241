"""`parity compare`: two runs side by side."""

from pathlib import Path

import click

from harness.cli._options import PATH, out_option


@click.command()
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
@out_option
def command(before: Path, after: Path, out: Path | None) -> None:
    """Set two runs side by side, as before and after an upgrade.

    BEFORE and AFTER are results files or report folders. This only describes; `parity gate` decides.
    """
    from harness.store import read_run, render, write_report

    baseline, run = read_run(before), read_run(after)
    click.echo(render("comparison", run, baseline=baseline))
    if out:
        write_report(run, out, baseline=baseline)
