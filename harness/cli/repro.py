"""`parity repro`: write a script that shows a finding without the harness."""

import time
from typing import Any

import click

from harness.cli._finding import Request, finding_options
from harness.errors import UnsupportedError
from harness.support.text import printable


@click.command(context_settings={"show_default": True})
@finding_options
@click.option("--no-shrink", is_flag=True, help="Write the script for the case as it is.")
def command(no_shrink: bool, **options: Any) -> None:
    """Write a short script that shows a finding.

    It needs only NumPy and the framework at fault, and is run once. Exit status 1 says that none could be written,
    or that it does not show the finding.
    """
    from harness.repro.trial import reproduce
    from harness.shrink.files import write_file

    request = Request(**options)
    out = request.destination("repro", ".py")
    with request.found() as (pool, witness):
        witness = witness if no_shrink else request.shrunk(pool, witness)
    try:
        reproduction = reproduce(witness, pool.settings, time.monotonic() + 2 * request.timeout)
    except UnsupportedError as error:
        raise click.ClickException(f"no script can be written: {error}") from None
    write_file(out, reproduction.script)
    if not reproduction.shows:
        outcome = "did not end in time" if reproduction.shows is None else f"gave:\n{reproduction.output}"
        raise click.ClickException(f"{out} is written, but is not seen to show the finding. It {outcome}")
    click.echo("\n".join(map(printable, [f"Wrote {out}, which shows it:", *reproduction.output.split("\n")])))
