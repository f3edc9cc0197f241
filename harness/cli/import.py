"""`parity import`: turn a PyTorch module into a case."""
# ruff: noqa: N999  A subcommand is named after its module.

from pathlib import Path

import click

from harness.cli._models import example_inputs, input_option, load, mode_option
from harness.cli._options import PATH
from harness.errors import InputError


@click.command()
@click.argument("model")
@input_option
@mode_option
@click.option("--out", type=PATH, metavar="FILE.yaml", help="The case file. By default FUNCTION.yaml.")
@click.option("--force", is_flag=True, help="Replace files that exist.")
def command(model: str, inputs: tuple[str, ...], mode: str | None, out: Path | None, force: bool) -> None:
    """Turn a PyTorch module and its weights into a case.

    MODEL is FILE.py:FUNCTION or MODULE:FUNCTION, and is run. The function returns a module, or a dict with
    `model` and `inputs`.
    """
    from harness.port.importing import import_model

    examples = example_inputs(inputs)
    given = load(model)
    if not examples and given.get("inputs") is None:
        raise InputError("no inputs: give --input SHAPE, or return {'model': ..., 'inputs': ...} from the function")
    path = out or Path(f"{model.rpartition(':')[2]}.yaml")
    written = import_model(given["model"], examples or given["inputs"], path, mode, force)
    click.echo("Wrote " + ", ".join(map(str, written)))
