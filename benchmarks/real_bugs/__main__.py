"""`python -m benchmarks.real_bugs [BUG]...`"""

import contextlib
import dataclasses
import importlib
import importlib.util
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from pydantic import TypeAdapter
from tabulate import tabulate

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", GLOG_minloglevel="2")

from . import ours, peers, scoring
from .listing import TWINS, Bug, Outcome, all_bugs
from .running import final_results, forked


@dataclasses.dataclass(frozen=True)
class Tool:
    run: Callable[[Bug, str], Outcome]
    package: str
    """Without it the tool is not run."""
    takes: Callable[[Bug], bool] = lambda bug: True
    preloaded: tuple[str, ...] = ()
    """Imported once, for all forks."""


TOOLS = {
    "parity": Tool(ours.way_in, "harness", preloaded=("harness.port",)),
    # What one script's audit cannot see may show against a reference, which the peers are given too.
    "parity-diff": Tool(ours.diff, "harness", lambda bug: bug.way == "audit"),
    "assert_close": Tool(peers.assert_close, "torch"),
    "traincheck": Tool(
        peers.traincheck,
        "traincheck",
        # It starts one script once.
        lambda bug: bug.is_script and bug.ranks == 1 and bug.kind != "resuming",
    ),
    "padiff": Tool(peers.padiff, "padiff", lambda bug: bug.paddle),
    "msprobe": Tool(
        peers.msprobe,
        "msprobe",
        # It pairs calls by their number, so both runs must start at one step and have one process.
        lambda bug: not bug.paddle and bug.ranks == 1 and bug.kind != "resuming",
        ("msprobe.msprobe", "msprobe.pytorch", "msprobe.pytorch.compare.pt_compare"),
    ),
}
"""msprobe comes last, so that no other tool runs in a process that has imported it."""
TWIN_OUTCOMES = TypeAdapter(dict[str, Outcome])
BUGS = {bug.name: bug for bug in all_bugs()}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BUGS)), metavar="[BUG]...")
@click.option("--tool", "tools", multiple=True, type=click.Choice(list(TOOLS)), help="By default, all.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Keep what each tool said here. The tables then include what earlier runs left.",
)
def main(names: tuple[str, ...], tools: tuple[str, ...], out: Path | None) -> None:
    """Score this project and its peers on re-creations of public bugs."""
    root = str(Path(__file__).parents[2])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory(prefix="parity-real-bugs-") as scratch:
        out = out or Path(scratch)
        for name, tool in TOOLS.items():
            if tools and name not in tools:
                continue
            if not importlib.util.find_spec(tool.package):
                click.echo(f"{name} is not installed", err=True)
                continue
            for module in tool.preloaded:
                importlib.import_module(module)
            for bug in filter(tool.takes, (BUGS[each] for each in names or BUGS)):
                twins = _run(tool, bug, out / name)
                click.echo(f"{name} on {bug.name}: {scoring.cell(bug, twins)}", err=True)
        click.echo(_tables(out))


def _run(tool: Tool, bug: Bug, kept: Path) -> dict[str, Outcome]:
    bug.load()
    twins = {}
    with tempfile.TemporaryDirectory(prefix="parity-real-bug-") as folder, contextlib.chdir(folder):
        log = Path("log.txt")
        log.touch()
        if bug.kind == "resuming":
            forked(_write_checkpoint, bug)
        for form in TWINS:
            try:
                twins[form] = tool.run(bug, form)
            except (Exception, SystemExit) as error:
                twins[form] = Outcome(error=repr(error))
        kept.mkdir(parents=True, exist_ok=True)
        (kept / f"{bug.name}.txt").write_bytes(log.read_bytes())
    (kept / f"{bug.name}.json").write_bytes(TWIN_OUTCOMES.dump_json(twins, indent=1))
    return twins


def _write_checkpoint(bug: Bug) -> None:
    final_results(bug, "reference")


def _tables(out: Path) -> str:
    card = {
        name: {path.stem: TWIN_OUTCOMES.validate_json(path.read_bytes()) for path in (out / name).glob("*.json")}
        for name in TOOLS
    }
    rows = []
    for bug in BUGS.values():
        cells = [scoring.cell(bug, card[name].get(bug.name)) if TOOLS[name].takes(bug) else "" for name in TOOLS]
        rows.append([f"[{bug.name}]({bug.report})", bug.what, bug.way, *cells])
    by_bug = tabulate(rows, ("Bug", "What goes wrong", "Way in", *TOOLS), tablefmt="github")
    return f"{by_bug}\n\n{scoring.totals(list(BUGS.values()), card)}"


if __name__ == "__main__":
    main()
