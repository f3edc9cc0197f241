"""What the gate makes of cells and baselines that prove less than they seem to."""

import math

import pytest

from harness.gate import Kind, judge
from harness.results import CaseInfo, ComparisonResult, Count, Element
from support.runs import BIASED, cell, finding, run_of

OTHER = cell(case="other", adapter="static")
KNOWN_ERROR = cell("known", findings=[finding(check="fault", known=BIASED)])


def counted(judged, status="pass", digest=None, **not_judged):
    counts = {"forward": Count(judged=1000), "backward": Count(judged=judged, not_judged=not_judged)}
    return cell(status, counts=counts, digest=digest)


def compared(*descriptions, status="pass", tolerance="exact"):
    entries = [
        ComparisonResult(description=each, tolerance=tolerance, passed=status == "pass") for each in descriptions
    ]
    return cell(status, comparisons=entries)


def wrong(value, ratio, **fields):
    worst = [Element(index=[0], value=value, expected=1.0, allowance=1e-6)]
    return cell("fail", findings=[finding(ratio=ratio, worst=worst, **fields)])


def kinds(before, after, old_case=None, new_case=None):
    baseline = run_of(OTHER, before, cases={"cnn": CaseInfo(hash="old", **old_case or {})})
    run = run_of(OTHER, after, cases={"cnn": CaseInfo(hash="new", **new_case or {})})
    return [change.kind for change in judge(run, baseline).changes]


@pytest.mark.parametrize(
    "change",
    [
        (counted(100), counted(99, nan=1)),
        (counted(100, digest="a"), counted(99, digest="b", nan=1)),
        (counted(90, kink=10), counted(89, kink=11)),
        (counted(90, digest="a", kink=10), counted(50, digest="b", kink=50)),
        (counted(90, digest="a", loosened=10), counted(89, digest="b", loosened=11)),
        (counted(100, "fail"), counted(60, nan=40)),
        (counted(100, "fail"), counted(60, "fail", nan=40)),
        (counted(100), cell(counts={"forward": Count(judged=1000)})),
        *[(cell(status), cell("unjudged")) for status in ("pass", "known", "fail")],
        (counted(50, "unjudged", nan=50), counted(10, "unjudged", nan=90)),
        (cell(), KNOWN_ERROR),
        (cell("fail"), cell(loosened=["fc"])),
        (cell(loosened=["fc"]), cell(loosened=["fc"]), {"loosen": {"fc": 2}}, {"loosen": {"fc": 1e30}}),
        (compared("a", "b"), compared("a")),
        (compared("a", status="fail"), compared("a", tolerance="rtol 1")),
        (cell("fail"), cell(), {"expect": ["loss"]}),
    ],
)
def test_a_cell_that_is_judged_less_has_lost_coverage_and_is_no_fix(change):
    assert kinds(*change) == [Kind.JUDGED_LESS]
    assert Kind.JUDGED_LESS.blocks


@pytest.mark.parametrize(
    "change",
    [
        (counted(1000), counted(10)),
        (counted(990, kink=10), counted(90, kink=10)),
        (counted(90, kink=10), counted(900, kink=100)),
        (counted(900, digest="a", tie=100), counted(890, digest="b", tie=110)),
        (counted(50, nan=50), counted(99, kink=1)),
        (cell(), counted(50, kink=50)),
        (cell(loosened=["fc"]), cell(loosened=["fc"]), {}, {"loosen": {"fc": 9}}),
        (cell(loosened=["fc"]), cell(loosened=["fc"]), {"loosen": {"fc": 9}}, {"loosen": {"fc": 2}}),
        (compared("ten steps"), compared("two steps")),
    ],
)
def test_a_smaller_case_other_rounding_or_a_baseline_without_counts_is_no_alarm(change):
    assert kinds(*change) == []


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        (wrong(math.nan, math.inf), Kind.NEW_FAILURE),
        (wrong(math.nan, None), Kind.NEW_FAILURE),
        (wrong(1.5, 5e5), Kind.NEW_FAILURE),
        (wrong(1.0005, 500, other_nodes=["bn2"]), Kind.NEW_FAILURE),
        (wrong(1.0007, 700), Kind.STILL_FAILING),
        (wrong(1.0005, 4e11, rerun=True), Kind.STILL_FAILING),
    ],
)
def test_an_old_failure_that_got_much_worse_is_new(after, kind):
    assert kinds(wrong(1.0005, 500), after) == [kind]
    assert kinds(after, after) == [Kind.STILL_FAILING]


@pytest.mark.parametrize("baseline", [run_of(), run_of(cell("skipped")), run_of(cell(), complete=False)])
def test_an_empty_or_incomplete_baseline_is_in_the_headline(baseline):
    assert judge(run_of(cell()), baseline).headline == "Nothing unexpected, but the baseline is empty or incomplete"


@pytest.mark.parametrize("result", [KNOWN_ERROR, cell("error"), cell("crash"), cell("unjudged")])
def test_a_cell_with_no_judged_step_meets_no_requirement(result):
    run = run_of(OTHER, result)
    assert judge(run, run).passed
    assert Kind.MISSING in judge(run, run, require=["torch"]).by_kind()


def test_a_known_error_after_some_steps_meets_a_requirement():
    assert judge(run_of(KNOWN_ERROR.model_copy(update={"losses": [1.0]})), require=["torch"]).passed


def test_a_run_of_nothing_but_old_errors_does_not_pass():
    run = run_of(cell("error"))
    assert not judge(run, run).passed


@pytest.mark.parametrize(
    ("name", "results", "passed"),
    [
        ("torch", [cell("skipped")], False),
        ("torch", [cell("skipped"), cell(case="second")], True),
        ("torch", [cell("unsupported")], True),
        ("torch/cuda", [cell("unsupported", device="cuda")], False),
        ("cuda", [cell("skipped", device="cuda"), cell(adapter="paddle", device="cuda")], True),
        ("cnn", [cell("unsupported")], False),
    ],
)
def test_what_a_run_asked_for_by_name_must_not_be_missing(name, results, passed):
    assert judge(run_of(OTHER, *results, required=[name])).passed == passed
