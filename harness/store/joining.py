"""Adds one result, of a user's own program, to a report folder."""

from datetime import UTC, datetime
from pathlib import Path

from harness.results import CaseInfo, Result, Run
from harness.support import staging

from . import RESULTS_FILE, read_run, write_report


def add_to_report(out: Path, result: Result, info: CaseInfo, *, strict: bool, named: bool) -> None:
    """Add the result to those in the folder, in place of an earlier one of the same comparison.

    A name that the user did not choose may be another comparison's too. It then gets the origin added.
    """
    with staging.locked(out):
        run = read_run(out) if (out / RESULTS_FILE).exists() else Run()
        longer = f"{result.case} ({info.path})"
        if not named and (longer in run.cases or _is_anothers(run, result.case, info.path)):
            result.case = longer
        others = [other for other in run.results if other.cell != result.cell and not _is_its_crash(other, result)]
        run.results, run.cases[result.case] = [*others, Result(**dict(result))], info
        run.started = datetime.now(UTC).isoformat(timespec="seconds")
        run.strict = strict or (run.strict and bool(others))
        run.adapters = list(dict.fromkeys([*run.adapters, result.adapter]))
        run.required = list(dict.fromkeys([*run.required, result.case]))
        write_report(run, out)


def _is_its_crash(earlier: Result, result: Result) -> bool:
    """A crash may leave it unknown which framework ran."""
    return earlier.case == result.case and "crash" in (earlier.status, result.status)


def _is_anothers(run: Run, name: str, origin: str) -> bool:
    if name in run.cases and run.cases[name].path:
        return run.cases[name].path != origin
    # Format 1 does not say where a comparison came from, and a failure must not be lost.
    return any(result.case == name and result.status != "pass" for result in run.results)
