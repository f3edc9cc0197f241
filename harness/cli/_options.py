"""The options that several commands share."""

from pathlib import Path

import click

from harness.errors import InputError
from harness.runner.settings import DEFAULT_TIMEOUT, DEVICES

PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)


def _existing_folder(context: click.Context, option: click.Parameter, folder: Path | None) -> Path | None:
    if folder and not folder.is_dir():
        raise InputError(f"{option.opts[0]}: {folder} is not a folder")
    return folder


adapters_option = click.option(
    "--adapters", multiple=True, metavar="A,B", help="Default: dygraph, static, torch, paddle, then plug-ins."
)
device_option = click.option("--device", type=click.Choice(DEVICES), default="cpu")
data_dir_option = click.option(
    "--data-dir",
    type=PATH,
    metavar="DIR",
    callback=_existing_folder,
    help="Look here for data that is not beside its case.",
)
known_option = click.option(
    "--known", type=PATH, multiple=True, metavar="FILE", help="More known differences. Repeatable."
)
steps_option = click.option(
    "--steps", type=POSITIVE, default=3, show_default=True, help="Stop after so many optimizer steps."
)
joined_report_option = click.option(
    "--out", type=PATH, default="parity-report", show_default=True, metavar="DIR", help="The report that it joins."
)
progress_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="Allowed without progress.",
)
strict_option = click.option("--strict", is_flag=True, help="Count known differences as unexpected.")
jobs_option = click.option(
    "-j", "--jobs", type=POSITIVE, metavar="N", help="Cells at once. Default: the cores, up to 8."
)
timeout_option = click.option("--timeout", metavar="SECONDS", default=DEFAULT_TIMEOUT, help="Allowed without progress.")
memory_limit_option = click.option("--memory-limit", metavar="SIZE", help="For each worker, as in 800M or 4G.")

baseline_option = click.option("--baseline", type=PATH, metavar="RESULTS", help="An earlier run to set against.")
history_option = click.option(
    "--history", type=PATH, metavar="RESULTS", multiple=True, help="An earlier run for the trend. Repeatable."
)
out_option = click.option("--out", type=PATH, metavar="DIR", help="Write the report, with what changed, here.")
