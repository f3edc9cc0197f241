"""The report as one offline HTML file.

Jinja2 writes what is small: the verdict, the changes, coverage, known differences and the trend.
Scripts draw the table and a case's view on demand, from the data of `page_data`.
"""

import functools
from importlib.resources import files
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harness.gate import Judgement, Kind
from harness.results import CaseInfo
from harness.store import Report
from harness.support.text import counted, listed

from . import coverage, overview, summary
from .page_data import page_data


@functools.cache
def _environment() -> Environment:
    """It keeps the compiled templates, which under `--watch` are most of the cost of a page."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(asset=_asset, link=_link, cell_link=_cell_link)
    environment.filters.update(change=summary.change_sentence, remark=summary.remark_sentence)
    environment.filters.update(counted=counted, listed=listed, moment=overview.moment, web_link=overview.web_link)
    return environment


def render(report: Report) -> str:
    run, baseline = report.run, report.baseline
    lost = [change.cell for change in report.judgement.changes if change.cell and change.after is None]
    grid = summary.Grid(run, lost)
    ops = coverage.coverage(run, grid)
    data = page_data(report, grid)
    template = _environment().get_template("page.html")
    return template.render(
        report=report,
        grid=grid,
        tone=_tone(report.judgement),
        counts=summary.status_counts(run.results),
        statuses=summary.STATUSES,
        tags=sorted({tag for row in data["rows"] for tag in row["tags"]}),
        case_count=len({*run.cases, *(result.case for result in run.results)}),
        transition=summary.transition,
        values_tally=summary.values_tally(run),
        not_run=summary.not_run(run, grid),
        settings=summary.settings(run),
        changed_settings=summary.changed_settings(baseline, run) if baseline else [],
        coverage=ops,
        outcomes=coverage.OUTCOMES,
        totals=coverage.totals(ops, grid),
        passed_in_part=coverage.passed_in_part(ops, grid),
        unexplained=sum(coverage.is_unexplained(run.cases.get(each.case, CaseInfo()), each) for each in run.results),
        known=overview.known_by_cause(run),
        version_notes=summary.version_notes(run),
        trend=overview.trend(report),
        data=data,
    )


def _tone(judgement: Judgement) -> str:
    """Red for something wrong, amber for a run that proves too little or still has old failures."""
    kinds = judgement.by_kind()
    partial = (Kind.NOTHING_RAN, Kind.INCOMPLETE, Kind.LONE_SHARD)
    if any(kind.blocks and kind not in partial for kind in kinds):
        return "bad"
    return "good" if judgement.passed and not kinds.keys() & {Kind.STILL_FAILING, Kind.WEAK_BASELINE} else "partial"


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "templates" / name).read_text(encoding="utf-8"))


def _link(**state: str) -> str:
    return f"#{urlencode(state)}"


def _cell_link(cell: tuple[str, str, str]) -> str:
    case, adapter, device = cell
    return _link(case=case, adapter=adapter, device=device)
