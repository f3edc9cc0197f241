"""JUnit XML: a suite an adapter and a test a case, and one more suite for the gate's own objections."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.gate.changes import why
from harness.results import Result
from harness.store import Report
from harness.support.text import printable

from .summary import Grid, account

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    grid, strict = Grid(report.run), report.judgement.strict
    root = Element("testsuites", name="parity")
    for index, (adapter, device) in enumerate(grid.columns):
        suite = SubElement(root, "testsuite", name=printable(f"{adapter}/{device}"))
        for row in grid.rows.values():
            if result := row[index]:
                _add_cell(suite, result, strict)
    # Without these, a run that lost half of its cases would read as green.
    objections = [
        change
        for change in report.judgement.changes
        if change.kind.blocks and not (change.after and change.after.is_unexpected(strict))
    ]
    if objections:
        suite = SubElement(root, "testsuite", name="gate")
        for change in objections:
            name = grid.place(change.cell) if change.cell else change.message
            test = SubElement(suite, "testcase", classname="gate", name=printable(name))
            SubElement(test, "failure", type=change.kind.name.lower(), message=printable(change.message))
    for element in (root, *root):
        for total, tag in _TOTALS.items():
            element.set(total, str(len(list(element.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_cell(suite: Element, result: Result, strict: bool) -> None:
    names = {"classname": printable(f"{result.adapter}.{result.device}"), "name": printable(result.case)}
    test = SubElement(suite, "testcase", names, time=f"{result.seconds:.3f}")
    if result.status == "pass":
        if remarks := [*(["flaky: failed once, then did not"] if result.flaky else []), *account(result)]:
            SubElement(test, "system-out").text = _lines(remarks)
        return
    if not result.is_unexpected(strict):
        tag = "skipped"  # Known differences too, as pytest writes an expected failure.
    else:
        tag = "failure" if result.status in ("fail", "known", "unjudged") else "error"
    message = f"flaky: {why(result)}" if result.flaky else why(result)
    repeat = [f"Repeat with: {result.command}"] if result.command else []
    outcome = SubElement(test, tag, type=result.status, message=printable(message))
    outcome.text = _lines([*account(result), *repeat])
    if result.stderr:
        SubElement(test, "system-err").text = _lines([result.stderr])


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(printable(line) for text in texts for line in text.splitlines())
