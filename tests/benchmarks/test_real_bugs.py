"""The scorer of the real bugs. The scorecard itself is a benchmark."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def listing(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.real_bugs import listing

    return listing


@pytest.fixture
def gelu(listing):
    return next(bug for bug in listing.all_bugs() if bug.name == "exact_gelu")


def test_each_bug_has_its_own_report_and_a_row_in_the_manual(listing):
    bugs, page = listing.all_bugs(), (ROOT / "docs/real-bugs.md").read_text()
    assert len({bug.report for bug in bugs}) == len(bugs) >= 20
    assert dict(re.findall(r"\| \[(\w+)\]\((\S+)\)", page)) == {bug.name: bug.report for bug in bugs}


def test_only_the_marked_line_places_a_bug(listing, gelu):
    lines = gelu.path.read_text().splitlines()
    placed = [line for at, line in enumerate(lines, 1) if gelu.is_placed_by(listing.Alarm("", [f"{gelu.path}:{at}"]))]
    assert len(placed) == 1
    assert "approximate=self.form" in placed[0]


def test_the_name_of_a_file_is_no_cause(listing, gelu):
    assert gelu.is_named_by(listing.Alarm("", cause="one applies gelu, and one its tanh approximation"))
    assert not gelu.is_named_by(listing.Alarm("", cause="tanh differs at exact_gelu.py:3"))


def test_an_error_is_no_miss_and_an_alarm_on_both_twins_tells_nothing(listing, gelu):
    from benchmarks.real_bugs import scoring

    quiet, loud = listing.Outcome(), listing.Outcome(listing.Alarm("they differ"))
    assert scoring.cell(gelu, None) == "not run"
    assert scoring.cell(gelu, {"wrong": listing.Outcome(error="crash"), "right": quiet}) == "no verdict"
    assert scoring.cell(gelu, {"wrong": quiet, "right": quiet}) == "missed"
    assert scoring.score(gelu, {"wrong": loud, "right": quiet}).told_apart
    assert not scoring.score(gelu, {"wrong": loud, "right": loud}).told_apart
    assert scoring.cell(gelu, {"wrong": loud, "right": loud}) == "found; false alarm"
