"""`parity diff`: are two training scripts the same training?"""

import shlex
from pathlib import Path

import click

from harness.cli._options import joined_report_option, progress_timeout_option, steps_option


@click.command()
@click.argument("reference")
@click.argument("other")
@steps_option
@click.option("--same-weights", is_flag=True, help="Start OTHER from the weights of REFERENCE.")
@click.option("--same-data", is_flag=True, help="Give OTHER the batches of REFERENCE, where they fit.")
@click.option("--name", help="The name of the result in the report. Default: the two sides.")
@joined_report_option
@progress_timeout_option
def command(
    reference: str,
    other: str,
    steps: int,
    same_weights: bool,
    same_data: bool,
    name: str | None,
    out: Path,
    timeout: float,
) -> None:
    """Say whether two scripts are the same training.

    If not, say where they part. REFERENCE and OTHER are each a quoted command, or a recording from
    `parity audit --save`.
    """
    from harness.cli._programs import finish, progress
    from harness.diff.command import Diff, Options, case_info
    from harness.store import check_writable

    has_steps = click.get_current_context().get_parameter_source("steps") != click.core.ParameterSource.DEFAULT
    settings = Options(steps, timeout, same_weights, same_data, has_steps)
    with progress(lambda: diff.state) as show, Diff(reference, other, settings, show) as diff:
        check_writable(out)
        result = diff.result(name or f"{other} against {reference}")
    options = [*[f"--steps={steps}"] * has_steps, *["--same-weights"] * same_weights, *["--same-data"] * same_data]
    options += [f"--name={name}"] * bool(name) + [f"--out={out}"]
    result.command = shlex.join(["parity", "diff", *options, "--", reference, other])
    finish(result, case_info(reference, other), out, strict=False)
