"""The page, driven in headless Chromium."""

import math

import pytest

from harness.results import CaseInfo, ComparisonResult, Count, Drift, Element, Heat, Known
from harness.store import write_report
from support.runs import BIASED, cell, finding, run_of

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = "</script><!--<img src=x onerror=alert(1)>\"'&amp;#%+ é"
ROWS = "#matrix tbody th"


def sample_run():
    wrong = finding(cause="divides by n", known=BIASED)
    wrong.worst = [Element(index=[3], value=1.25, expected=1.5, allowance=1e-6)]
    heat = {"state": Heat(nodes=["bn"], steps_per_column=1, ratios=[[1.0, 1.001, None, math.nan, 0.0]])}
    heat["forward"] = Heat(nodes=["cleared"], steps_per_column=1, ratios=[[2.0]])
    hostile = finding(node=MARKUP, op=MARKUP, tensor=MARKUP, cause=MARKUP, message=MARKUP, ratio=math.inf)
    hostile.known = Known(id=MARKUP, reason=MARKUP, link="javascript:alert(1)")
    training = {"losses": [2.0, 1.0], "sketch": [3.0, 4.0], "digest": "same"}
    return run_of(
        cell(**training, nudge_drift=Drift(loss=0.25, parameters=0.1)),
        cell(
            adapter="static",
            **training,
            counts={"backward": Count(judged=1200, not_judged={"kink": 3})},
            notes=["fc.weight is loosened: a long sum"],
            comparisons=[ComparisonResult(description="equals dygraph", tolerance="exact", passed=True)],
        ),
        cell("known", adapter="paddle", findings=[wrong], heat=heat, losses=[2.0, 0.5], sketch=[3.0, 3.0]),
        cell(
            "fail",
            MARKUP,
            reason=MARKUP,
            findings=[hostile],
            stderr=MARKUP,
            command=MARKUP,
            losses=[math.nan],
        ),
        *[cell(case=f"fc{number}") for number in range(210)],
        cases={
            "cnn": CaseInfo(tags=["vision"], ops=["conv2d"], source="model: [conv2d]"),
            MARKUP: CaseInfo(description=MARKUP, ops=[MARKUP], tags=[MARKUP], source=MARKUP),
        },
        environment={MARKUP: MARKUP},
    )


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    run = sample_run()
    baseline = run.model_copy(deep=True)
    baseline.results[3] = cell(case=MARKUP)
    write_report(run, folder, baseline=baseline)
    return (folder / "index.html").as_uri()


def test_filters_narrow_the_table_and_live_in_the_link(page):
    expect(page.locator("#results h1")).to_have_text("1 new failure")
    expect(page.locator(ROWS)).to_have_count(200)
    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.locator(ROWS)).to_have_count(212)
    expect(page.locator(f"{ROWS} a").nth(200)).to_be_focused()
    expect(page.locator("#matrix tbody tr").last).to_contain_text("untested")

    for words in ("DIVIDES by", "conv2d", "loosened", "cnn running_var", "biased-variance"):
        page.get_by_label("Search").fill(words)
        expect(page.locator(ROWS)).to_have_text(["cnn"])
    page.get_by_label("Search").fill("")
    page.get_by_label("Status").select_option("unexpected")
    page.reload()
    expect(page.locator(ROWS)).to_have_text([MARKUP])
    page.get_by_label("Adapter", exact=True).select_option("paddle")
    expect(page.locator(ROWS)).to_have_count(0)


def test_a_case_opens_by_keyboard_and_by_its_link(page):
    page.keyboard.type("/cnn")
    page.locator(f"{ROWS} a").focus()
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    view = page.locator("#case")
    expect(view.locator("h1")).to_be_focused()
    page.go_back()
    expect(page.locator("#matrix .known")).to_be_focused()
    page.go_forward()
    page.reload()

    expect(view.locator(".finding h3")).to_have_text("Cause: divides by n")
    expect(view.locator(".finding td")).to_have_text(["1.25", "1.5", "0.25", "1e-06"])
    expect(view.locator(".finding .prose")).not_to_contain_text("Cause")
    expect(view.locator(".heat tbody th")).to_have_text(["bn", "cleared"])
    expect(view.locator(".heat td[title]")).to_have_class(["level", "over", "unjudged", "over", "level", "over"])
    expect(view.locator(".chart")).to_have_count(2)
    drift = ["0.25", "0.1", "bit for bit", "bit for bit", "0.5 (2× the nudge)", "0.2 (2× the nudge)"]  # noqa: RUF001
    expect(view.locator(".drift td")).to_have_text(drift)
    expect(view).to_contain_text("model: [conv2d]")

    view.get_by_role("link", name="static").click()
    expect(view).to_contain_text("fc.weight is loosened: a long sum")
    expect(view.locator(".comparisons")).to_contain_text("equals dygraph")


def test_markup_in_a_name_stays_text_in_every_view(page):
    page.locator("#changes a").click()
    expect(page.locator("#case h1")).to_have_text(MARKUP)
    expect(page.locator("#case pre")).to_have_text([MARKUP] * 3)
    for name in ("Coverage", "Known", "Trend", "Environment"):
        page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()
        expect(page.locator(f"#{name.lower()}")).to_be_visible()
        expect(page.locator(f"#{name.lower()}")).to_contain_text(MARKUP)
    assert page.locator("img, a[href^=javascript]").count() == 0


def test_every_view_fits_a_phone_and_follows_the_colour_scheme(page, address):
    page.set_viewport_size({"width": 360, "height": 740})
    views = {"case": "case=cnn", "results": ""} | {name: f"view={name}" for name in ("coverage", "known", "trend")}
    for name, state in views.items():
        page.goto(f"{address}#{state}")
        expect(page.locator(f"#{name}")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.get_by_label("Switch between light and dark").click()
    assert page.evaluate(background) == light
    page.reload()
    assert page.evaluate(background) == light


def test_a_cell_tells_of_fixes_and_of_a_new_version(browser, tmp_path):
    known = Known(id="stays", reason="It stays.", new_version=True)
    result = cell("known", findings=[finding(known=known)], fixed=["went"], framework_version="9.0")
    write_report(run_of(result), tmp_path)
    with browser.new_page(offline=True) as page:
        page.goto((tmp_path / "index.html").as_uri())
        page.locator("#matrix .known").click()
        expect(page.locator("#case")).to_contain_text("Fixed: an earlier release shows went here.")
        expect(page.locator("#case .finding")).to_contain_text("newer than any release tried")


def test_a_cell_shows_what_was_not_judged(page):
    expect(page.locator("#values")).to_contain_text("1,200 values judged, 3 not judged")
    page.locator("#matrix").get_by_role("link", name="pass (in part)").click()
    expect(page.locator(".counts tbody tr > *")).to_have_text(
        ["backward", "1,200", "3", "3 at a kink, with another valid slope"]
    )
