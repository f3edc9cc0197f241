import html
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from harness.gate import judge
from harness.results import ComparisonResult, Count
from harness.store import Report, render
from parity_reports import overview
from support.runs import BIASED, cell, finding, large_run, run_of, script_cell

KNOWN = finding(cause="divides by n", known=BIASED)
SPREAD = finding(cause="eps = 1e-4", other_nodes=["bn2"])
MIXED = run_of(
    cell(comparisons=[ComparisonResult(description="losses", tolerance="exact", passed=True)]),
    cell("known", adapter="paddle", findings=[KNOWN]),
    cell("fail", "1e3", findings=[SPREAD], command="parity run 1e3.yaml", flaky=True),
    cell("crash", "1e3", "paddle", stderr="Fatal\nSegmentation fault"),
    *[cell("skipped", case, "torch@old", reason="install it") for case in ("cnn", "1e3")],
    adapters=["torch", "torch@old", "paddle", "static"],
)


def test_terminal():
    lines = [" ".join(line.split()) for line in render("terminal", MIXED).splitlines()]
    assert lines[0] == "case torch torch@old paddle static"
    assert lines[2:4] == ["cnn pass skipped known untested", "1e3 FAIL (FLAKY) skipped CRASH untested"]
    assert {
        "cnn, 1e3 skipped on torch@old: install it",
        "Direct comparisons: 1 of 1 hold.",
        "Step 0, node bn (batch_norm), state: bn.running_var differs. Cause: eps = 1e-4.",
        "The same fault is in bn2.",
        "Repeat with: parity run 1e3.yaml",
        "| Segmentation fault",
    } <= set(lines)
    assert lines[-1].startswith("2 unexpected results. 6 cells: 1 pass, 1 known, 1 fail, 1 crash, 2 skipped")


@pytest.mark.parametrize("name", ["terminal", "markdown"])
def test_a_loosened_pass_says_so_and_why_once(name):
    notes = ["fc.weight is loosened 9 times: a long sum", "relu has a tie"]
    cells = [cell(adapter=adapter, loosened=["fc.weight"], notes=notes) for adapter in ("torch", "paddle")]
    output = render(name, run_of(*cells))
    assert output.count("pass (loosened)") == 2
    assert [output.count(note) for note in notes] == [1, 0]


@pytest.mark.parametrize(("strict", "failures", "skipped"), [(False, "1", "3"), (True, "2", "2")])
def test_junit_totals(strict, failures, skipped):
    root = ElementTree.fromstring(render("junit", MIXED.model_copy(update={"strict": strict})))
    assert root.attrib == {
        "name": "parity",
        "tests": "6",
        "errors": "1",
        "failures": failures,
        "skipped": skipped,
    }


@pytest.mark.parametrize("name", ["terminal", "markdown", "junit", "html", "changes"])
def test_an_empty_run_renders_as_not_green(name):
    assert re.search("nothing.ran", render(name, run_of()), re.IGNORECASE)


@pytest.mark.parametrize("name", ["terminal", "markdown", "junit", "changes", "comparison"])
def test_control_characters_are_spelt_out(name):
    text = "a\x1b[2J\x00\x9b\u202e\rb"
    result = cell("fail", text, text, reason=text, stderr=text, command=text, findings=[finding(cause=text)])
    output = render(name, run_of(result, environment={text: text}), baseline=run_of(cell()))
    assert output.replace("\n", "").isprintable()
    assert "x1b" in output
    if name == "junit":
        assert ElementTree.fromstring(output).find(".//failure") is not None


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x> &amp;",
        "a|b\\|c",
        "[x](y) ![x](y)",
        "*a* _b_ __c__ `d` ~~e~~",
        "# h",
        "- a",
        "1. a",
        "a_b",
    ],
)
def test_users_text_stays_text_in_markdown(text):
    run = run_of(cell("fail", text, reason=text), cell("skipped", text, "paddle"))
    page = MarkdownIt().enable(["table", "strikethrough"]).render(render("markdown", run))
    escaped = html.escape(text, quote=False)
    assert f"<td>{escaped}</td>" in page
    assert f"<li><strong>{escaped} on torch</strong>, fail: {escaped}</li>" in page
    assert f"<li>{escaped} skipped on paddle" in page


def test_the_trend_is_in_order_of_time_and_lists_the_cells_that_moved():
    first = run_of(cell(), cell(case="gone"), started="2026-01-01")
    second = run_of(cell("fail"), cell(case="added"), started="2026-01-02")
    run = run_of(cell(), cell(case="added"), started="2026-01-03")
    trend = overview.trend(Report(run, judge(run), baseline=first, history=[second, run, first]))
    assert [entry for entry, _ in trend.runs] == [first, second, run]
    assert {case: timeline for (case, _, _), timeline in trend.unsteady.items()} == {
        "cnn": ["pass", "fail", "pass"],
        "gone": ["pass", "untested", "untested"],
    }


@pytest.mark.parametrize("thousands", [1, pytest.param(10, marks=pytest.mark.nightly)])
def test_thousands_of_cells_fit(thousands):
    # Copies are quicker to make than noise, and lie too far apart for compression to notice them.
    run = large_run(100)
    originals, cases = run.results, run.cases
    run.results = [r.model_copy(update={"case": f"{n}{r.case}"}) for n in range(thousands) for r in originals]
    run.cases = {f"{n}{name}": case for n in range(thousands) for name, case in cases.items()}
    assert len(run.results) == thousands * 1000
    assert len(render("html", run).encode()) < thousands * 2_000_000
    assert len(render("markdown", run).encode()) < 1_000_000


@pytest.mark.parametrize("name", ["terminal", "markdown"])
def test_what_was_not_judged_is_shown_for_green_cells_too(name):
    counts = {"forward": Count(judged=1200, not_judged={"hidden": 2}), "update": Count(judged=30)}
    text = render(name, run_of(cell(counts=counts), cell(adapter="static", counts={"forward": Count(judged=5)})))
    text = text.replace("\\", "")
    assert "pass (in part)" in text
    assert "cnn on torch: 1,230 values judged, 2 not judged: 2 under `expect` but hidden by this mode" in text
    assert "1,235 values judged, 2 not judged" in text


@pytest.mark.parametrize(("status", "not_judged"), [("pass", {}), ("pass", {"hidden": 2}), ("fail", {"hidden": 2})])
def test_a_single_cell_gives_its_count_once(status, not_judged):
    run = run_of(cell(status, counts={"forward": Count(judged=1200, not_judged=not_judged)}))
    assert render("terminal", run).count("1,200 values judged") == 1


def test_an_unjudged_cell_is_red_in_every_format():
    run = run_of(cell("unjudged", reason="No value of the updates could be judged."))
    assert "UNJUDGED" in render("terminal", run)
    assert "❌" in render("markdown", run)
    assert ElementTree.fromstring(render("junit", run)).get("failures") == "1"


@pytest.mark.parametrize("name", ["terminal", "markdown", "junit"])
@pytest.mark.parametrize("status", ["pass", "known", "fail"])
def test_source_lines_remarks_and_unjudged_calls_are_shown_for_every_cell(name, status):
    run = run_of(script_cell(status), script_cell(status, "other.py", remarks=[], unjudged_calls=[]))
    text = render(name, run).replace("\\", "")
    assert text.count("Rounding loses 31% of a step. At new.py:9.") == 1
    assert text.count("3 calls of fused_rope, first at rope.py:7: an outside kernel") == 1
    assert ("At new.py:41. In the reference, at old.py:38." in text) == (status != "pass")
    assert (f"{status} (in part)" in text) == (status != "fail" and name != "junit")


def test_each_reason_of_two_known_differences_is_told_once():
    other = BIASED.model_copy(update={"id": "other", "reason": "It loses a gradient."})
    both = cell("known", findings=[KNOWN, finding(known=other)], reason=f"{BIASED.reason} {other.reason}")
    text = render("terminal", run_of(both))
    assert (text.count(BIASED.reason), text.count(other.reason)) == (1, 1)


def test_a_missing_device_is_explained_once():
    cells = [cell("skipped", adapter=name, device="cuda", reason="pip install cupy") for name in ("dygraph", "static")]
    text = render("terminal", run_of(*cells, required=["dygraph/cuda", "static/cuda"]))
    assert (text.count("pip install cupy"), text.count("Nothing ran")) == (1, 1)
    assert "Requirement not met: static/cuda was asked for, but did not run\n" in text
