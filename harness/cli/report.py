"""`parity report`: render a results file again."""

from pathlib import Path

import click

from harness.cli._options import PATH, baseline_option, history_option, out_option


@click.command()
@click.argument("results", type=PATH)
@baseline_option
@history_option
@out_option
@click.option(
    "--format",
    "name",
    default="terminal",
    show_default=True,
    metavar="NAME",
    help="What to print: terminal, markdown, junit, html, or a plug-in's format.",
)
def command(results: Path, baseline: Path | None, history: tuple[Path, ...], out: Path | None, name: str) -> None:
    """Render a run again, without running anything.

    RESULTS is a results.json or a report folder.
    """
    from harness.store import read_run, render, write_report

    run = read_run(results)
    old = read_run(baseline) if baseline else None
    earlier = [read_run(path) for path in history]
    click.echo(render(name, run, baseline=old, history=earlier))
    if out:
        write_report(run, out, baseline=old, history=earlier)
