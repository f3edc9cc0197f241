"""A summary in GitHub's Markdown, short enough for a job summary whatever the size of the run."""

import html
import re
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from harness.store import Report
from harness.support.text import printable

from .summary import (
    Grid,
    calls_sentence,
    changed_settings,
    comparisons_tally,
    judged_in_part,
    loosened_notes,
    not_run,
    remark_sentence,
    source_sentence,
    status_word,
    transition,
    values_tally,
    verdict_line,
    version_notes,
)

MAX_ITEMS = 40
MAX_ROWS = 200
MAX_TEXT = 400

# Markup, table and maths marks, an underscore that could start emphasis, what GitHub links by itself,
# and a start of line that would open a list.
_MARKUP = re.compile(r"[\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")


def render(report: Report) -> str:
    grid = Grid(report.run)
    mark = "✅" if report.judgement.passed else "❌"
    blocks = [f"## {mark} Parity report", verdict_line(report), *_changes(report, grid)]
    if report.baseline and (rows := changed_settings(report.baseline, report.run)):
        blocks += ["### Environment", _table(rows[:MAX_ITEMS], ["setting", "before", "after"])]
    blocks += [*_results(grid), comparisons_tally(report.run), _text(values_tally(report.run))]
    cells = [(grid.place(result.cell), result) for result in report.run.results]
    lists = {
        "Source lines": [
            f"{place}: step {finding.step}, {finding.node} ({finding.op}). {lines}"
            for place, result in cells
            for finding in result.findings
            if (lines := source_sentence(finding))
        ],
        "Remarks": [f"{place}: {remark_sentence(each)}" for place, result in cells for each in result.remarks],
        "Calls not judged": [
            f"{place}: {calls_sentence(each)}" for place, result in cells for each in result.unjudged_calls
        ],
        "Versions": version_notes(report.run),
        "Judged in part": judged_in_part(report.run, grid),
        "Loosened": loosened_notes(report.run),
        "Not run": not_run(report.run, grid),
    }
    for title, items in lists.items():
        if items:
            blocks += [f"### {title}", _bullets([_text(item) for item in items])]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _changes(report: Report, grid: Grid) -> Iterator[str]:
    for kind, changes in report.judgement.by_kind().items():
        yield f"### {kind.counted(len(changes)).capitalize()}"
        items = []
        for change in changes:
            place = f"**{_text(grid.place(change.cell))}**, {transition(change, report)}: " if change.cell else ""
            items.append(place + _text(change.message))
        yield _bullets(items)


def _results(grid: Grid) -> Iterator[str]:
    if not grid.rows:
        return
    # Failures come first, so that cutting the table short loses only good news.
    cases = sorted(grid.rows, key=lambda case: not any(c and c.is_unexpected() for c in grid.rows[case]))
    rows = [[case, *map(status_word, grid.rows[case])] for case in cases[:MAX_ROWS]]
    yield "### Results"
    yield _table(rows, ["case", *grid.labels])
    if len(cases) > MAX_ROWS:
        yield f"{len(cases) - MAX_ROWS:,} more cases are in index.html."


def _bullets(items: Sequence[str]) -> str:
    rest = [f"and {len(items) - MAX_ITEMS:,} more in index.html"] if len(items) > MAX_ITEMS else []
    return "\n".join(f"- {item}" for item in [*items[:MAX_ITEMS], *rest])


def _table(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    cells = [[_text(text) for text in row] for row in rows]
    return tabulate(cells, [_text(text) for text in headers], tablefmt="github", disable_numparse=True)


def _text(text: str) -> str:
    short = text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "…"
    return html.escape(_MARKUP.sub(r"\\\g<0>", printable(short).strip()), quote=False)
