"""Options of the commands that read results files."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)

baseline_option = click.option("--baseline", type=PATH, metavar="RESULTS", help="An earlier run to set against.")
history_option = click.option(
    "--history", type=PATH, metavar="RESULTS", multiple=True, help="An earlier run for the trend. Repeatable."
)
out_option = click.option("--out", type=PATH, metavar="DIR", help="Write the report, with what changed, here.")
