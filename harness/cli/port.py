"""`parity port`: compare a model with its port."""

import functools
import os
import shlex
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from harness.cli._models import example_inputs, input_option, load, mode_option
from harness.cli._options import PATH, POSITIVE, strict_option
from harness.errors import InputError

if TYPE_CHECKING:
    from harness.results import Result


def _paired(key: str, ours: dict[str, Any], theirs: dict[str, Any]) -> tuple[Any, Any] | None:
    if (key in ours) != (key in theirs):
        raise InputError(f"only one side gives {key!r}; both must, or neither")
    return (ours[key], theirs[key]) if key in ours else None


def _origin(reference: str, port: str, inputs: tuple[str, ...], mode: str | None, keep_weights: bool) -> str:
    """The arguments that make it another comparison, and not another try at the same one."""
    words = [os.path.normpath(reference), os.path.normpath(port), *(f"--input {each}" for each in inputs)]
    return " ".join([*words, *[f"--mode {mode}"] * bool(mode), *["--keep-weights"] * keep_weights])


def _command_line(context: click.Context) -> str:
    words = ["parity", "port"]
    for parameter in context.command.params:
        value = context.params[str(parameter.name)]
        if isinstance(parameter, click.Argument):
            words.append(value)
        elif value is True:
            words.append(parameter.opts[0])
        elif value and context.get_parameter_source(str(parameter.name)) is not click.core.ParameterSource.DEFAULT:
            for each in value if parameter.multiple else [value]:
                words += [parameter.opts[0], str(each)]
    return shlex.join(words)


@click.command()
@click.argument("reference")
@click.argument("port")
@input_option
@mode_option
@click.option("--steps", type=POSITIVE, help="By default one a batch, or 3 with an optimizer.")
@click.option(
    "--pair",
    "pairs",
    multiple=True,
    metavar="PATH=PATH",
    help="A layer or weight of the reference, and the port's. PATH= leaves one out. Repeatable.",
)
@click.option("--keep-weights", is_flag=True, help="Check the port's own weights instead of converting.")
@click.option("--save-weights", type=PATH, metavar="FILE", help="Write the converted weights (safetensors).")
@click.option("--name", help="The name of the result in the report.")
@click.option(
    "--out",
    type=PATH,
    default="parity-report",
    show_default=True,
    metavar="DIR",
    help="The report that the result joins.",
)
@click.option("--allow", multiple=True, metavar="ID", help="Accept this recorded difference. Repeatable.")
@click.option("--known", type=PATH, multiple=True, metavar="FILE", help="More recorded differences. Repeatable.")
@strict_option
def command(
    reference: str,
    port: str,
    inputs: tuple[str, ...],
    mode: Any,
    steps: int | None,
    pairs: tuple[str, ...],
    keep_weights: bool,
    save_weights: Path | None,
    name: str | None,
    out: Path,
    allow: tuple[str, ...],
    known: tuple[Path, ...],
    strict: bool,
) -> None:
    """Compare a model with its port, each as it really runs.

    REFERENCE and PORT are FILE.py:FUNCTION or MODULE:FUNCTION, and are run. Each function returns a model,
    or a dict with `model` and any of `inputs`, `targets`, `batches`, `loss`, `optimizer` and `pairs`.
    """
    from harness.port import summary
    from harness.port.isolation import isolated
    from harness.results import CaseInfo
    from harness.store import check_writable
    from harness.store.joining import add_to_report

    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("expected PATH=PATH, or PATH= to leave one out", param_hint="--pair")
    check_writable(out)
    title = name or f"{reference.rpartition(':')[2]} against {port.rpartition(':')[2]}"
    stated = {path: counterpart or None for path, _, counterpart in (pair.partition("=") for pair in pairs)}
    options = {"steps": steps, "mode": mode, "copy_weights": not keep_weights, "save_weights": save_weights}
    options |= {"name": title, "allow": allow, "known": known, "strict": strict}
    result = isolated(functools.partial(_compare, reference, port, inputs, stated, options), title)
    result.command = _command_line(click.get_current_context())
    origin = _origin(reference, port, inputs, mode, keep_weights)
    description = f"The port {port} against the reference {reference}."
    info = CaseInfo(description=description, tags=["port"], path=origin)
    add_to_report(out, result, info, strict=strict, named=name is not None)
    click.echo(f"{summary(result)}\nReport: {out / 'index.html'}")
    raise SystemExit(0 if result.status == "pass" or (result.status == "known" and not strict) else 1)


def _compare(
    reference: str,
    port: str,
    inputs: tuple[str, ...],
    stated: dict[str, str | None],
    options: dict[str, Any],
    loaded: Callable[[], None],
) -> "Result":
    from harness.port import KnownDifferenceWarning, check_parity

    given = example_inputs(inputs)
    ours, theirs = load(reference), load(port)
    loaded()
    shared: dict[str, Any] = theirs | ours | ({"inputs": given, "batches": None} if given else {})
    if shared.get("inputs") is None and shared.get("batches") is None:
        raise InputError("no inputs: give --input SHAPE, or return {'model': ..., 'inputs': ...} from a function")
    # The summary shows it.
    warnings.simplefilter("ignore", KnownDifferenceWarning)
    return check_parity(
        ours["model"],
        theirs["model"],
        shared.get("inputs"),
        targets=shared.get("targets"),
        batches=shared.get("batches"),
        port_inputs=theirs.get("inputs") if "inputs" in ours and not given else None,
        loss=_paired("loss", ours, theirs),
        optimizer=_paired("optimizer", ours, theirs),
        pairs=shared.get("pairs", {}) | stated,
        **options,
    )
