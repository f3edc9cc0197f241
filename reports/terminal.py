"""Plain text for a terminal: a run, the gate's list of changes, and two runs side by side."""

from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from harness.errors import InputError
from harness.gate.changes import Kind, why
from harness.gate.coverage import ran
from harness.results import Result, Run
from harness.results.drift import loss_drift, parameter_drift
from harness.store import Report
from harness.support.text import counted, printable

from .summary import (
    Grid,
    account,
    asides,
    change_sentence,
    changed_settings,
    comparisons_tally,
    judged_in_part,
    loosened_notes,
    not_run,
    source_sentence,
    status_word,
    transition,
    values_tally,
    verdict_line,
    version_notes,
)

STDERR_LINES = 8


def render(report: Report) -> str:
    """The parity table, the findings, what did not run, and the verdict."""
    grid, strict = Grid(report.run), report.judgement.strict
    rows = [[case, *(_cell(result, strict) for result in row)] for case, row in grid.rows.items()]
    blocks = [_table(rows, ["case", *grid.labels])]
    blocks += [_lines(not_run(report.run, grid)), _lines(loosened_notes(report.run))]
    blocks += [_lines(judged_in_part(report.run, grid)), comparisons_tally(report.run)]
    blocks += [_lines(_passing_story(cell, grid)) for cell in report.run.results if cell.status == "pass"]
    blocks += map(_lines, _known_stories(report.run, grid, strict))
    blocks += [_lines(version_notes(report.run))]
    # The unexpected comes last, where it stays on the screen.
    blocks += [_lines(_story(cell, grid, strict)) for cell in report.run.results if cell.is_unexpected()]
    blocks.append(_lines(_about_the_run(report)))
    # The total of a single cell would repeat its own count.
    is_told = len(report.run.results) == 1 and report.run.results[0].total_count.text in _joined(blocks)
    return _joined([*blocks, "" if is_told else values_tally(report.run), verdict_line(report)])


def render_changes(report: Report) -> str:
    """What the gate found, the gravest last, and whether it passed."""
    grid = Grid(report.run)
    blocks = [_settings_table(report)]
    for kind, changes in reversed(report.judgement.by_kind().items()):
        lines = [f"{kind.counted(len(changes)).capitalize()}{' (blocking)' if kind.blocks else ''}:"]
        for change in changes:
            place = f"{grid.place(change.cell)}, {transition(change, report)}: " if change.cell else ""
            lines.append(f"  {place}{change_sentence(change)}")
        blocks.append(_lines(lines))
    outcome = "passed" if report.judgement.passed else "FAILED"
    return _joined([*blocks, f"Gate {outcome}. {verdict_line(report)}"])


def render_comparison(report: Report) -> str:
    """Every cell of the baseline beside the same cell of the run."""
    if report.baseline is None:
        raise InputError("a comparison needs a baseline")
    grid = Grid(report.run)
    first, second = ({cell.cell: cell for cell in run.results} for run in (report.baseline, report.run))
    rows, identical, moved = [], 0, 0
    for cell in first | second:
        a, b = first.get(cell), second.get(cell)
        same_bits = bool(a and b and a.digest and a.digest == b.digest)
        identical += same_bits
        moved += status_word(a) != status_word(b)
        ratios = [_figure(result.worst_ratio if result else None) for result in (a, b)]
        drift = ["same bits"] * 2 if same_bits else _drift(a, b)
        rows.append([cell[0], grid.label(*cell[1:]), status_word(a), status_word(b), *ratios, *drift])
    headers = ["case", "adapter", "before", "after", "error before", "error after", "loss drift", "weight drift"]
    changes = [
        f"{grid.place(change.cell)}, {transition(change, report)}: {change.message}"
        for change in report.judgement.changes
        # The table already says all that there is of a cell that is new and passes.
        if change.cell and change.kind is not Kind.GAINED
    ]
    tally = f"{counted(len(rows), 'cell')}: {moved:,} changed status, {identical:,} equal bit for bit."
    return _joined([_settings_table(report), _table(rows, headers), _lines(changes), tally])


def _about_the_run(report: Report) -> Iterator[str]:
    """Why cells did not run stands above these lines, and that none did stands in the verdict."""
    told = dict.fromkeys(why(result) for result in report.run.results if not ran(result))
    for change in report.judgement.changes:
        if change.cell or (change.kind is Kind.NOTHING_RAN and not any(map(ran, report.run.results))):
            continue
        repeated = next((reason for reason in told if change.message.endswith(f": {reason}")), None)
        message = change.message.removesuffix(f": {repeated}") if repeated else change.message
        yield f"{change.kind.singular.capitalize()}: {message}"


def _cell(result: Result | None, strict: bool) -> str:
    word = status_word(result)
    return word.upper() if result and result.is_unexpected(strict) else word


def _story(result: Result, grid: Grid, strict: bool) -> Iterator[str]:
    yield f"{grid.place(result.cell)}: {_cell(result, strict)}"
    yield from (f"  {sentence}" for sentence in account(result))
    if result.is_unexpected(strict):
        yield from (f"  | {line}" for line in (result.stderr or "").splitlines()[-STDERR_LINES:])
        if result.command:
            yield f"  Repeat with: {result.command}"


def _passing_story(result: Result, grid: Grid) -> list[str]:
    lines = [f"  {sentence}" for sentence in asides(result)]
    return [f"{grid.place(result.cell)}: {status_word(result)}", *lines] if lines else []


def _known_stories(run: Run, grid: Grid, strict: bool) -> Iterator[list[str]]:
    """Tell each set of known differences once, and name the other cells that have the same."""
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in run.results:
        if result.status == "known":
            records = sorted({finding.known.id for finding in result.findings if finding.known})
            own = [*filter(None, map(source_sentence, result.findings)), *asides(result)]
            groups.setdefault((" ".join(records) or why(result), *own), []).append(result)
    for first, *others in groups.values():
        places = ", ".join(grid.place(result.cell) for result in others)
        yield [*_story(first, grid, strict), *([f"  Also in {places}."] if others else [])]


def _drift(a: Result | None, b: Result | None) -> list[str]:
    if a is None or b is None:
        return ["-", "-"]
    return [_figure(loss_drift(a.losses, b.losses)), _figure(parameter_drift(a.sketch, b.sketch))]


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.2g}"


def _settings_table(report: Report) -> str:
    rows = changed_settings(report.baseline, report.run) if report.baseline else []
    return _table(rows, ["setting", "before", "after"])


def _table(rows: Sequence[Sequence[str]], headers: Sequence[str]) -> str:
    if not rows:
        return ""
    cells = [[printable(text) for text in row] for row in rows]
    return tabulate(cells, [printable(text) for text in headers], disable_numparse=True)


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks))
