"""`parity known`: list the known differences, or propose new ones from a run."""

from pathlib import Path

import click

from harness.cli._options import PATH
from harness.support.text import printable


@click.command()
@click.argument("results", type=PATH, required=False)
@click.option(
    "--append", "record", type=PATH, metavar="FILE", help="Add the entries to this file. Default: print them."
)
@click.option("--known", type=PATH, multiple=True, metavar="FILE", help="List this record too. Repeatable.")
def command(results: Path | None, record: Path | None, known: tuple[Path, ...]) -> None:
    """Propose known differences from the findings of a run.

    RESULTS is a results.json, or its folder. Without it, the entries that `parity run` would use are listed.
    """
    if results is None and record:
        raise click.UsageError("--append needs RESULTS to propose entries from")
    if results and known:
        raise click.UsageError("--known is for listing; RESULTS already says which findings were known")
    if results:
        _propose(results, record)
    else:
        _list(known)


def _propose(results: Path, record: Path | None) -> None:
    from harness.known.proposals import propose
    from harness.known.writing import append, record_text
    from harness.store import read_run

    run = read_run(results)
    entries, refusals = propose(run)
    if record is None:
        click.echo(record_text(entries), nl=False)
        summary = f"Entries proposed: {len(entries):,}."
    else:
        added = append(record, entries)
        summary = f"Entries added to {record}: {len(added):,}. Already there: {len(entries) - len(added):,}."
        entries = added
    for refusal in refusals:
        case, adapter, device = refusal.result.cell
        click.echo(printable(f"Cannot record {case} on {adapter} ({device}): {refusal.why}."), err=True)
        click.echo(f"  {printable(refusal.problem)}", err=True)
    for result in run.results:
        for name in result.fixed:
            click.echo(f"Fixed on {result.adapter} {result.framework_version}: {name}.", err=True)
    click.echo(summary + (" Replace each reason that starts with EDIT." if entries else ""), err=True)


def _list(named: tuple[Path, ...]) -> None:
    from harness.known.record import KnownDifferences
    from harness.runner.suite import default_paths, known_files

    record = KnownDifferences.load(known_files(default_paths(), named))
    entries = record.differences
    for entry in entries:
        where = ", ".join(entry.op or entry.when.features)
        devices = f" on {', '.join(entry.devices)}" if entry.devices else ""
        click.echo(f"{entry.id}\n  {', '.join(entry.adapters)} {entry.versions}{devices}; {where}: ", nl=False)
        click.echo(f"{entry.variant or entry.status}\n  {' '.join(entry.reason.split())}")
        if history := record.histories.get(entry.id):
            click.echo(f"  Seen in {history}.")
    click.echo(f"Entries in force: {len(entries):,}.")
