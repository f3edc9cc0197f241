"""`parity compare`: two runs side by side."""

from pathlib import Path

import click

from harness.cli._options import PATH, out_option


@click.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@out_option
def command(a: Path, b: Path, out: Path | None) -> None:
    """Set two runs side by side, as before and after an upgrade.

    A and B are results files or report folders. This only describes; `parity gate` decides.
    """
    from harness.store import read_run, render, write_report

    before, after = read_run(a), read_run(b)
    click.echo(render("comparison", after, baseline=before))
    if out:
        write_report(after, out, baseline=before)
