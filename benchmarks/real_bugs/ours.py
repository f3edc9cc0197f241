"""The three ways in, each with its defaults."""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .listing import Alarm, Bug, Outcome
from .running import forked, model_of

if TYPE_CHECKING:
    from harness.results import Result


def way_in(bug: Bug, form: str) -> Outcome:
    return {"audit": _audit, "diff": diff, "assert_parity": _compare_models}[bug.way](bug, form)


def _audit(bug: Bug, form: str) -> Outcome:
    return _command(bug, form, "audit", "--", *_words(bug, form))


def diff(bug: Bug, form: str) -> Outcome:
    return _command(bug, form, "diff", shlex.join(_words(bug, "reference")), shlex.join(_words(bug, form)))


def _words(bug: Bug, form: str) -> list[str]:
    return [sys.executable, str(bug.path), form]


def _command(bug: Bug, form: str, job: str, *words: str) -> Outcome:
    from harness.results import Run

    steps = ["--steps", str(bug.steps)] if bug.steps else []
    command = [sys.executable, "-m", "harness", job, "--out", form, *steps, *words]
    with Path("log.txt").open("a") as log:
        status = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
    (result,) = Run.model_validate_json(Path(form, "results.json").read_bytes()).results
    return _outcome(result, has_failed=status != 0)


def _compare_models(bug: Bug, form: str) -> Outcome:
    return forked(_check_parity, bug, form)


def _check_parity(bug: Bug, form: str) -> Outcome:
    from harness import check_parity
    from harness.port import summary

    result: Any = check_parity(model_of(bug, "reference"), model_of(bug, form), bug.load().INPUTS)
    print(summary(result), flush=True)
    return _outcome(result, has_failed=not result)


def _outcome(result: "Result", has_failed: bool) -> Outcome:
    remarks = [remark.message for remark in result.remarks]
    if not has_failed:
        return Outcome(remarks=[*remarks, *(each.message for each in result.findings)])
    if result.status != "fail":
        return Outcome(error=f"{result.status}: {result.reason}")
    first = next((each for each in result.findings if not each.known), result.findings[0])
    places = [each for each in (first.module, first.node, first.op, first.tensor) if each]
    alarm = Alarm(first.message, [first.source] if first.source else [], places, first.cause or "", first.step)
    return Outcome(alarm, remarks)
