import pytest

from harness.gate import Kind, judge
from harness.results import CaseInfo, ComparisonResult, Known, Shard
from support.runs import BIASED, cell, finding, run_of

OTHER = cell(case="other")
KNOWN = finding(cause="divides by n", variant="biased", known=BIASED)
WRONG = finding(node="fc", op="linear", phase="backward", tensor="fc.weight.grad")


def known(**changes):
    return cell("known", findings=[KNOWN.model_copy(update=changes)])


def failing(*findings, **fields):
    return cell("fail", findings=list(findings), **fields)


def kinds(judgement):
    return [change.kind for change in judgement.changes]


def broken_comparison(description):
    return [ComparisonResult(description=description, tolerance="exact", passed=False)]


CLOSES = [
    *[(cell(), cell(status), Kind.NEW_FAILURE) for status in ("fail", "crash", "timeout", "error")],
    (None, cell("fail"), Kind.NEW_FAILURE),
    (cell("skipped"), cell("fail"), Kind.NEW_FAILURE),
    (known(), failing(KNOWN, WRONG), Kind.NEW_FAILURE),
    (cell(), cell("fail", flaky=True), Kind.NEW_FAILURE),
    (cell("fail"), cell("crash"), Kind.CHANGED_FAILURE),
    (failing(WRONG), failing(WRONG, finding()), Kind.CHANGED_FAILURE),
    (failing(finding(cause="one")), failing(finding(cause="another")), Kind.CHANGED_FAILURE),
    (failing(WRONG, flaky=True), failing(WRONG), Kind.CHANGED_FAILURE),
    (cell("error", reason="ValueError"), cell("error", reason="KeyError"), Kind.CHANGED_FAILURE),
    (
        failing(comparisons=broken_comparison("a")),
        failing(comparisons=broken_comparison("b")),
        Kind.CHANGED_FAILURE,
    ),
    (known(), cell(), Kind.KNOWN_GONE),
    (cell("known"), cell(), Kind.KNOWN_GONE),
    (failing(KNOWN, WRONG), cell(), Kind.KNOWN_GONE),
    (known(), known(cause="divides by n+1"), Kind.KNOWN_CHANGED),
    (known(), known(variant="other"), Kind.KNOWN_CHANGED),
    (known(), known(known=Known(id="other", reason="")), Kind.KNOWN_CHANGED),
    (known(), known(node="bn2"), Kind.KNOWN_CHANGED),
    (known(), cell("known", findings=[KNOWN, WRONG]), Kind.KNOWN_CHANGED),
    (cell("known", findings=[KNOWN, WRONG]), known(), Kind.KNOWN_CHANGED),
    *[
        (before, after, Kind.LOST)
        for before in (cell(), known(), cell("fail"))
        for after in (cell("skipped"), cell("unsupported"), None)
    ],
    (cell("skipped"), None, Kind.LOST),
]
STAYS_OPEN = [
    (cell(), cell(), None),
    (known(), known(step=3, ratio=9.0, message="other figures"), None),
    (cell("skipped"), cell("unsupported"), None),
    (failing(WRONG), failing(WRONG.model_copy(update={"step": 2})), Kind.STILL_FAILING),
    (failing(WRONG, finding()), failing(WRONG), Kind.STILL_FAILING),
    (cell("crash", reason="pid 12 at 0xa0"), cell("crash", reason="pid 345 at 0xff"), Kind.STILL_FAILING),
    (cell("timeout", findings=[WRONG]), cell("timeout", findings=[finding()]), Kind.STILL_FAILING),
    (cell("crash"), cell(), Kind.FIXED),
    (failing(KNOWN, WRONG), known(), Kind.FIXED),
    (cell("fail"), known(), Kind.NEW_KNOWN),
    (cell(), known(), Kind.NEW_KNOWN),
    (cell(), cell(flaky=True), Kind.FLAKY),
    (cell("skipped"), cell(), Kind.GAINED),
    (None, cell(), Kind.GAINED),
    (cell(worst_ratio=0.1), cell(worst_ratio=0.5), Kind.GREW),
    (cell(worst_ratio=0.0), cell(worst_ratio=0.5), Kind.GREW),
    (cell(worst_ratio=0.1), cell(worst_ratio=0.15), None),
    (cell(worst_ratio=1e-5), cell(worst_ratio=1e-3), None),
]


def against(before, after, **options):
    baseline, run = (run_of(OTHER, *filter(None, [result])) for result in (before, after))
    return judge(run, baseline, **options)


@pytest.mark.parametrize(("before", "after", "kind"), CLOSES)
def test_changes_that_close_the_gate(before, after, kind):
    judgement = against(before, after)
    assert kinds(judgement) == [kind]
    assert not judgement.passed


@pytest.mark.parametrize(("before", "after", "kind"), STAYS_OPEN)
def test_changes_that_are_only_listed(before, after, kind):
    judgement = against(before, after)
    assert kinds(judgement) == ([kind] if kind else [])
    assert judgement.passed


def test_without_a_baseline_every_failure_blocks():
    assert judge(run_of(OTHER, known(), cell("skipped", adapter="paddle"))).passed
    assert kinds(judge(run_of(OTHER, cell("timeout")))) == [Kind.FAILURE]


def test_an_old_failure_is_never_called_nothing_unexpected():
    assert against(cell("fail"), cell("fail")).headline == "Nothing new, 1 old failure"


@pytest.mark.parametrize("results", [[], [cell("skipped"), cell("unsupported", adapter="paddle")]])
def test_a_run_in_which_nothing_ran_is_never_green(results):
    run = run_of(*results)
    for judgement in (judge(run), judge(run, run)):
        assert kinds(judgement)[0] is Kind.NOTHING_RAN
        assert not judgement.passed


def test_part_of_a_run_does_not_pass():
    assert judge(run_of(OTHER, shard=Shard(index=1, count=1))).passed
    assert not judge(run_of(OTHER, shard=Shard(index=1, count=2))).passed
    assert not judge(run_of(OTHER, complete=False)).passed


def test_a_dropped_adapter_loses_coverage_only_where_it_ran():
    dropped = [cell(adapter="paddle"), cell("skipped", adapter="torch@old")]
    (change,) = judge(run_of(cell()), run_of(cell(), *dropped)).changes
    assert (change.kind, change.cell) == (Kind.LOST, ("cnn", "paddle", "cpu"))


def test_strict_blocks_a_known_difference_whatever_the_baseline_says():
    assert not against(known(), known(), strict=True).passed
    assert not judge(run_of(known(), strict=True)).passed


@pytest.mark.parametrize(
    ("name", "met"),
    [
        *[(name, True) for name in ("torch", "cpu", "cuda", "torch/cpu", "static/cuda")],
        *[(name, False) for name in ("paddle", "torch/cuda", "torch@old", "trch")],
    ],
)
def test_require(name, met):
    skipped = [cell("skipped", adapter="paddle"), cell("skipped", device="cuda")]
    run = run_of(cell(), cell(adapter="static", device="cuda"), *skipped)
    assert judge(run, require=[name]).passed == met


def test_a_change_says_what_else_moved_under_the_cell():
    baseline = run_of(cell(framework_version="2.12"), cases={"cnn": CaseInfo(hash="a")})
    run = run_of(cell("fail", framework_version="2.13", flaky=True), cases={"cnn": CaseInfo(hash="b")})
    (change,) = judge(run, baseline).changes
    assert change.message.endswith("(flaky: it did not repeat; version 2.12 → 2.13; the case was edited)")
