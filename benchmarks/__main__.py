"""`python -m benchmarks [GROUP]...`"""

import compileall
import importlib
import os
import tempfile
from pathlib import Path

import click
from tabulate import tabulate
from threadpoolctl import threadpool_info

from .measuring import Bench, Row

GROUPS = {
    "padiff": ("commands", "against_padiff"),
    "jobs": ("commands", "jobs"),
    "suite": ("commands", "suite"),
    "steps": ("steps", "against_frameworks"),
    "audit": ("steps", "audited"),
    "script": ("scripts", "audited_script"),
    "diff": ("diffing", "two_scripts"),
    "port": ("porting", "against_a_bare_step"),
    "imports": ("commands", "imports"),
    "growth": ("growth", "growth"),
    "memory": ("growth", "memory"),
}
"""By name, so that NumPy is imported only once its threads are set."""


@click.command()
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True, help="Turns that each side takes.")
def main(groups: tuple[str, ...], repeats: int) -> None:
    """Time the project and its peers in turn, on one thread a process, and print medians and ratios."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", GLOG_minloglevel="2")
    _compile_project()
    rows: list[Row] = []
    for group in groups or GROUPS:
        module, function = GROUPS[group]
        measure = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        with tempfile.TemporaryDirectory(prefix="parity-benchmark-") as folder:
            for row in measure(Bench(Path(folder), repeats)):
                click.echo(" | ".join(_cells(row)), err=True)
                rows.append(row)
    headers = "Work", "Median", "Against", "Median", "Ratio", "Target", "Met"
    click.echo(tabulate(map(_cells, rows), headers, tablefmt="github", disable_numparse=True))
    click.echo(f"\n{_setting()}")


def _compile_project() -> None:
    """pip has compiled the peers. An editable install may have no bytecode."""
    for package in ("harness", "parity_adapters", "parity_reports"):
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)


def _cells(row: Row) -> list[str]:
    cells = [row.work, f"{row.ours:.4g} {row.unit}", row.against]
    if row.theirs is None:
        return [*cells, "", "", "", "yes"]
    ratio = row.ours / row.theirs
    if row.target is None:
        return [*cells, f"{row.theirs:.4g} {row.unit}", f"{ratio:.3g}x", "", ""]
    met = "yes" if ratio <= row.target else "no"
    return [*cells, f"{row.theirs:.4g} {row.unit}", f"{ratio:.3g}x", f"{row.target:g}x", met]


def _setting() -> str:
    import numpy

    kernels = {
        f"{pool['internal_api']} ({pool['architecture']})" for pool in threadpool_info() if "architecture" in pool
    }
    load = os.getloadavg()[1]
    return f"{os.cpu_count()} cores, load {load:.1f}; NumPy {numpy.__version__}; BLAS: {', '.join(sorted(kernels))}"


if __name__ == "__main__":
    main()
