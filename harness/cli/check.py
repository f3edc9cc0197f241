from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli._options import PATH, data_dir_option
from harness.support.text import counted, printable

if TYPE_CHECKING:
    from harness.case import Case


@click.command()
@click.argument("paths", nargs=-1, type=PATH, metavar="[PATH]...")
@data_dir_option
@click.option("--quiet", "-q", is_flag=True, help="Do not print the shapes.")
def command(paths: tuple[Path, ...], data_dir: Path | None, quiet: bool) -> None:
    """Validate cases, and print each node's shape.

    Nothing is run. A PATH is a case file or a folder of them. Default: ./cases, or else the shipped suite.
    """
    from harness.runner.suite import default_paths, known_files, load_suite

    given = list(paths) or default_paths()
    outlines: list[str] = []
    headers = load_suite(given, data_dir, see=None if quiet else lambda case: outlines.append(_outline(case)))
    # Only now, so that a bad case is refused without the wait for SciPy.
    from harness.known.record import KnownDifferences

    KnownDifferences.load(known_files(given))
    for outline in outlines:
        click.echo(outline + "\n")
    click.echo(f"{len(headers):,} {'case is' if len(headers) == 1 else 'cases are'} valid.")


def _outline(case: "Case") -> str:
    from tabulate import tabulate

    from harness.graph.nodes import Node, all_items

    rows = [(name, "input", str(case.specs[name]), "") for name in case.inputs]
    for item in all_items(case.model):
        weights = item.weights.items() if isinstance(item, Node) else ()
        held = ", ".join(f"{name} {list(case.specs[path].shape)}" for name, path in weights)
        rows.append((item.name, item.op.name if isinstance(item, Node) else "cond", str(case.specs[item.name]), held))
    steps = sum(stage.length for stage in case.stages)
    table = tabulate(
        [list(map(printable, row)) for row in rows], ("node", "op", "shape", "weights"), disable_numparse=True
    )
    return "\n".join([f"{printable(case.name)}: {counted(steps, 'step')}", table, *map(printable, case.notes)])
