"""Each link of the page leads to what it names or counts, at any width."""

import pytest

from harness.results import CaseInfo, Heat, ModuleCalls, Remark
from harness.store import write_report
from parity_reports.modules import module_tree
from support.runs import BIASED, cell, finding, run_of, script_cell

expect = pytest.importorskip("playwright.sync_api").expect

ADAPTERS = ["dygraph", "static", "to-static", "torch"]
LONG_NAME = "encoder.layers.11.self_attention.output_projection"
MARKUP = "<img src=x>"
KNOWN = finding(cause="divides by n", known=BIASED)
ROWS = "#matrix tbody th"


def cells(case, last="pass", **fields):
    """Only the last adapter has something to tell."""
    return [*(cell(case=case, adapter=each) for each in ADAPTERS[:-1]), cell(last, case, **fields)]


def sample_runs():
    heat = {"forward": Heat(nodes=[LONG_NAME], steps_per_column=1, ratios=[[1.8]])}
    rerun = finding(op="elu", phase="forward", ratio=4e7, rerun=True)
    norms = [f"norm{number}" for number in range(13)]
    run = run_of(
        *cells("with_elu", "fail", findings=[rerun], heat=heat, losses=[0.75]),
        *cells("with_relu", passed_ops=["relu"]),
        *cells("typo", "fail", findings=[finding(op="relu", check="expect")], passed_ops=["relu"]),
        *(each for name in norms for each in cells(name, "known", findings=[KNOWN])),
        script_cell(),
        cell(case="marked", modules=[ModuleCalls(path=MARKUP)], remarks=[Remark(kind=MARKUP, message=MARKUP)]),
        cases={
            "with_elu": CaseInfo(ops=["elu"], source="model: [elu]"),
            "with_relu": CaseInfo(ops=["relu", "gelu"], description="The running variance divides by n."),
            "typo": CaseInfo(ops=["relu"]),
            **dict.fromkeys(norms, CaseInfo(ops=["batch_norm"])),
        },
        catalogue=["lstm"],
    )
    gone = [cell("known", "removed", findings=[KNOWN]), *(cell(case=f"old{number}") for number in range(5))]
    baseline = run_of(
        *(each for each in run.results if not each.is_unexpected()),
        cell(case="with_relu", adapter="paddle", framework_version="3.3.1"),
        *gone,
        cases=run.cases | {"removed": CaseInfo(description="It was here.", source="model: [batch_norm]")},
    )
    return run, baseline


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    run, baseline = sample_runs()
    write_report(run, folder, baseline=baseline)
    return (folder / "index.html").as_uri()


def test_each_counted_link_leads_to_as_many(page):
    followed = page.evaluate(
        """async () => {
          const followed = [];
          for (const link of document.querySelectorAll("a:is([href*='show='], [href*='outcome='], [href*='cause='])")) {
            history.replaceState(null, "", link.hash);
            await route();
            const shown = link.hash.includes("view=coverage") ? "#ops tbody tr:not([hidden])" : "#matrix .hit";
            followed.push([link.hash, Number(link.textContent.match(/\\d+/)), document.querySelectorAll(shown).length]);
          }
          return followed;
        }"""
    )
    assert [entry for entry in followed if entry[1] != entry[2]] == []
    assert {
        ("#show=LOST", 7),
        ("#cause=divides+by+n", 13),
        ("#outcome=unexplained", 1),
        ("#op=relu&outcome=pass&on=torch", 2),
        ("#op=gelu&outcome=untested&on=torch", 1),
        ("#view=coverage&on=torch&show=untested", 2),
    } <= {(link, count) for link, count, _ in followed}


def test_what_was_lost_leads_to_what_the_baseline_knew(page, address):
    view = page.locator("#case")
    page.get_by_role("link", name="removed on torch").first.click()
    for text in ("gone from the run", "It was here.", "model: [batch_norm]"):
        expect(view).to_contain_text(text)
    expect(view.locator(".baseline h3").last).to_have_text("Cause: divides by n")
    page.go_back()
    page.get_by_role("link", name="with_relu on paddle").first.click()
    expect(view.locator(".outcome").first).to_contain_text("This case did not run on paddle.")
    expect(view.locator(".baseline")).to_contain_text("version 3.3.1")
    for absent, label in (("adapter=jax", "jax"), ("adapter=torch&device=cuda", "torch/cuda")):
        page.goto(f"{address}#case=with_relu&{absent}")
        expect(view.locator(".outcome")).to_contain_text(f"did not run on {label}.")


def test_an_op_leads_to_its_cases_and_a_name_to_the_filtered_adapter(page, address):
    page.goto(f"{address}#view=coverage")
    page.get_by_label("Find an op").fill("elu")
    page.reload()
    expect(page.locator("#ops tbody th:visible")).to_have_text(["elu", "gelu", "relu"])
    page.locator("#ops").get_by_role("link", name="elu", exact=True).click()
    expect(page.locator(ROWS)).to_have_text(["with_elu"])
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Adapter", exact=True).select_option("static")
    page.locator(ROWS).get_by_role("link", name="norm0").click()
    expect(page.locator(".outcome h3")).to_contain_text("static: pass")


def test_a_phone_shows_the_bad_news_first_and_whole_names(page, address):
    page.set_viewport_size({"width": 375, "height": 700})
    row = page.locator("#matrix tr", has_text="with_elu")
    boxes = {pill.inner_text(): pill.bounding_box() for pill in row.locator(".pill").all()}
    assert all(box["x"] + box["width"] <= 375 for box in boxes.values())
    assert min(boxes, key=lambda word: (boxes[word]["y"], boxes[word]["x"])) == "fail"
    for case, name in (("with_elu", ".heat tbody th"), ("train.py", ".card:has(> .modules)")):
        page.goto(f"{address}#case={case}")
        assert page.locator(name).evaluate("node => node.scrollWidth <= node.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_figures_say_which_run_they_are_from_and_one_loss_is_no_chart(page, address):
    page.goto(f"{address}#case=with_elu")
    expect(page.locator("#case .finding")).to_contain_text("the allowance of the float64 rerun")
    expect(page.locator(".heat-source")).to_contain_text("The maps show the recorded run, in float32.")
    expect(page.locator(".single tbody")).to_have_text("torch0.75")
    expect(page.locator(".chart")).to_have_count(0)


def test_a_script_shows_where_the_error_enters_and_what_was_not_judged(page, address):
    expect(page.locator("#changes")).to_contain_text("At new.py:41.")
    expect(page.locator("#values")).to_have_text("3 calls not judged.")
    page.locator("#remarks").get_by_role("link", name="train.py on torch").click()
    view = page.locator("#case")
    expect(view.locator(".finding code")).to_have_text(["new.py:41", "old.py:38"])
    expect(view.locator(".module .on-the-way")).to_have_text(["the model", "layers", "2"])
    expect(view.locator(".modules tbody tr").first.locator("td")).to_have_text(["240", "3", "310"])
    expect(view.locator(".modules tbody tr:visible")).to_have_count(16)
    view.get_by_label("Inside layers.0", exact=True).click()
    expect(view.locator(".modules tbody tr:visible")).to_have_count(18)
    view.get_by_role("button", name="enters here").click()
    expect(view.locator(".finding")).to_be_focused()
    expect(view.locator(".calls tbody")).to_have_text("fused_rope3an outside kernelAt rope.py:7")
    expect(view.locator(".scope dd")).to_have_text(["python old.py", "bfloat16", "int64 [2, 128]"])
    expect(view.locator(".pairing td:last-child")).to_have_text(["", "transposed"])
    expect(view.locator(".chart").first.locator("path.series")).to_have_count(2)
    expect(view.locator(".chart .parting")).to_have_count(2)
    expect(view).to_contain_text("part at step 6. The reference has losses for 4 steps, and the one under test for 3.")
    page.goto(f"{address}#case=marked")
    expect(view.locator(".remarks p")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0


def test_a_finding_enters_at_the_innermost_module_of_each_of_its_places():
    modules = [ModuleCalls(path=path) for path in ("a.x", "b", "a.y")]
    findings = [finding(node="a.y.weight", other_nodes=["b"]), finding(node="adam"), finding(node="?", module="a.x")]
    tree = module_tree(cell("fail", modules=modules, findings=findings))
    assert [(row.path, row.enters) for row in tree] == [("", []), ("a", []), ("a.x", [2]), ("a.y", [0]), ("b", [0])]
