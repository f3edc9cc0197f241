"""`parity shrink`: cut a case down to what its finding needs."""

from typing import Any

import click

from harness.cli._finding import Request, finding_options
from harness.support.text import printable


@click.command(context_settings={"show_default": True})
@finding_options
def command(**options: Any) -> None:
    """Cut a case down to what its finding needs.

    The fewest nodes, steps and elements that give the same finding are written to a new case file.
    """
    from harness.shrink.files import witness_text, write_file

    request = Request(**options)
    out = request.destination("shrunk", ".yaml")
    with request.found() as (pool, witness):
        shrunk = request.shrunk(pool, witness)
    if shrunk is witness:
        raise click.ClickException("no other form of the case gave the finding, so nothing was written")
    write_file(out, witness_text(shrunk))
    click.echo(printable(f"Wrote {out}, which gives: {shrunk.finding.message}"))
