"""`parity audit`: judge every op of a training script."""

import contextlib
import shlex
from pathlib import Path

import click

from harness.cli._options import (
    PATH,
    joined_report_option,
    known_option,
    progress_timeout_option,
    steps_option,
    strict_option,
)
from harness.support.text import counted


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND ...")
@steps_option
@click.option(
    "--save", type=PATH, metavar="FILE", help="Keep a recording for `parity diff`. It holds weights and data."
)
@click.option("--allow", multiple=True, metavar="ID", help="Accept this recorded difference. Repeatable.")
@known_option
@click.option("--name", help="The name of the result in the report. Default: the command.")
@joined_report_option
@click.option("--cases", type=PATH, metavar="DIR", help="Write every distinct call there as a case.")
@progress_timeout_option
@strict_option
def command(
    words: tuple[str, ...],
    steps: int,
    save: Path | None,
    allow: tuple[str, ...],
    known: tuple[Path, ...],
    name: str | None,
    out: Path,
    cases: Path | None,
    timeout: float,
    strict: bool,
) -> None:
    """Judge every op of a training script, unedited.

    COMMAND is anything that starts Python, such as `python train.py`, `python -m pkg.train` or `torchrun ...`.
    A script with no optimizer is judged to its end.
    """
    from harness.audit.cases import CaseCollector, write_failed
    from harness.audit.command import audit_command, case_info
    from harness.audit.program import ProgramAudit, orders_for
    from harness.cli._programs import finish, progress
    from harness.known.record import KnownDifferences
    from harness.store import check_writable

    audit = ProgramAudit(KnownDifferences.load(known), allow)
    check_writable(out)
    suite = cases and CaseCollector(audit.calls, cases)

    def state() -> str:
        return f"step {min(audit.steps + 1, steps)} of {steps}, {counted(audit.tally.calls, 'call')} judged"

    with contextlib.ExitStack() as stack:
        orders, capture = orders_for(steps), None
        if save:
            from harness.diff.saving import saving

            orders, capture = stack.enter_context(saving(save, words, steps, lambda text: click.echo(text, err=True)))
        show = stack.enter_context(progress(state))
        result = audit_command(words, audit, orders, timeout, name or shlex.join(words), show, capture)
    if capture and not capture.is_sound and not result.is_unexpected(strict):
        result.status, result.reason = "unjudged", "Nothing was saved: no optimizer made a step."
        result.unjudged = [result.reason]
    write_failed(audit.calls, out)
    if suite:
        suite.write(result)
    options = [f"--steps={steps}", *(f"--allow={each}" for each in allow), *(f"--known={each}" for each in known)]
    options += [f"--save={save}"] * bool(save) + [f"--name={name}"] * bool(name) + [f"--out={out}"]
    result.command = shlex.join(["parity", "audit", *options, "--", *words])
    finish(result, case_info(result, words), out, strict)
