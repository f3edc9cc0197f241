"""What the record of known differences makes of each release of a framework."""

import dataclasses

import pytest
from click.testing import CliRunner

from harness.adapter.registry import load_adapter
from harness.case import load_cases
from harness.case.load import shipped_suite
from harness.cli import main
from harness.errors import InputError
from harness.gate import Kind
from harness.gate import judge as gate
from harness.known.record import KnownDifferences
from harness.results import Finding, Known, Result
from harness.store import render
from harness.verdict import judge
from support.cases import adapter_running, case_from, node
from support.runs import BIASED, cell, finding, run_of, save

CASE = "inputs: {x: {shape: [6, 4]}}\nmodel: [{op: layer_norm, name: norm}, {op: gelu, name: act}]"
RECORD = """\
tried: {dy*: ['1.9.1', '1.10.0', '1.11.0', '1.12.1']}
differences:
  - id: tanh-gelu
    adapters: dygraph
    versions: 'VERSIONS'
    shown_by: {case: act, adapter: dygraph}
    op: gelu
    variant: argument:approximate
    reason: It uses tanh.
"""
ALWAYS, FOR_A_WHILE = ">=1.9", ">1.9.1,<1.12.1"


def record_of(folder, versions, text=RECORD):
    (folder / "known_differences.yaml").write_text(text.replace("VERSIONS", versions))
    return KnownDifferences.load([folder / "known_differences.yaml"])


def outcome(record, folder, version, **edits):
    """The cell `act` on this version, whose nodes have these arguments in place of the case's."""
    case = case_from(CASE, "act")
    adapter = adapter_running(lambda document: [node(document, name).update(new) for name, new in edits.items()])
    result = judge(case, adapter)
    result.framework_version = version
    result = record.classify(result, case, adapter)
    result.fixed = record.fixed(result, dataclasses.replace(case.origin, path=folder / "act.yaml"), adapter)
    return result


@pytest.mark.parametrize(
    ("versions", "version", "status", "is_new"),
    [
        (ALWAYS, "1.12.1", "known", False),
        (ALWAYS, "1.12.1+cu130", "known", False),
        (ALWAYS, "1.10.3", "known", False),
        (ALWAYS, "1.9.0a0+git1f2e", "known", False),
        (ALWAYS, "1.12.2", "known", True),
        (ALWAYS, "1.13.0.dev20270101+cpu", "known", True),
        (ALWAYS, "0.0.0", "known", True),
        (ALWAYS, "unknown", "fail", False),
        (FOR_A_WHILE, "1.9.1+cpu", "fail", False),
        (FOR_A_WHILE, "1.10.0rc1", "known", False),
        (FOR_A_WHILE, "1.12.0", "known", False),
        (FOR_A_WHILE, "1.12.1", "fail", False),
        (FOR_A_WHILE, "1.13.0", "fail", False),
    ],
)
def test_recorded_behaviour_is_new_only_where_it_was_seen_to_be_absent(tmp_path, versions, version, status, is_new):
    result = outcome(record_of(tmp_path, versions), tmp_path, version, act={"approximate": "tanh"})
    assert result.status == status
    assert ("newer than any release tried" in render("terminal", run_of(result))) == is_new


def test_other_behaviour_on_a_new_release_is_new(tmp_path):
    result = outcome(record_of(tmp_path, ALWAYS), tmp_path, "2.0", act={"approximate": "tanh"}, norm={"eps": 0.01})
    assert (result.status, result.fixed) == ("fail", [])


@pytest.mark.parametrize(
    ("version", "status"), [("1.10.0", "known"), ("1.10.0+cpu", "known"), ("1.10.0rc1", "fail"), ("1.13.0", "fail")]
)
def test_an_exact_version_in_a_record_without_releases_means_that_version(tmp_path, version, status):
    text = "".join(line for line in RECORD.splitlines(True) if "tried" not in line and "shown_by" not in line)
    record = record_of(tmp_path, "==1.10.0", f"format: 1\n{text}")
    assert outcome(record, tmp_path, version, act={"approximate": "tanh"}).status == status
    assert outcome(record, tmp_path, version).fixed == []


@pytest.mark.parametrize(
    ("versions", "version", "is_fixed"),
    [
        (FOR_A_WHILE, "1.12.1+cpu", True),
        (FOR_A_WHILE, "1.12.0", True),
        (ALWAYS, "1.13.0", True),
        (FOR_A_WHILE, "1.9.1", False),
        (FOR_A_WHILE, "1.11.0", False),
    ],
)
def test_a_case_that_passes_after_the_releases_that_showed_it_is_a_fix(tmp_path, versions, version, is_fixed):
    result = outcome(record_of(tmp_path, versions), tmp_path, version)
    assert (result.status, result.fixed) == ("pass", ["tanh-gelu"] * is_fixed)
    for form in ("terminal", "markdown", "html"):
        assert ("Fixed: tanh-gelu" in render(form, run_of(result))) == is_fixed


def test_another_case_of_the_same_name_shows_no_fix(tmp_path):
    assert outcome(record_of(tmp_path, FOR_A_WHILE), tmp_path.parent, "1.12.1").fixed == []


def test_a_known_difference_names_the_release_that_fixes_it(tmp_path):
    result = outcome(record_of(tmp_path, FOR_A_WHILE), tmp_path, "1.11.0", act={"approximate": "tanh"})
    assert "It is fixed in 1.12.1." in render("terminal", run_of(result))


def test_parity_known_lists_releases_and_fixes(tmp_path):
    result = outcome(record_of(tmp_path, FOR_A_WHILE), tmp_path, "1.12.1")
    listed = CliRunner().invoke(main, ["known", "--known", str(tmp_path / "known_differences.yaml")])
    assert "Seen in 1.10.0 to 1.11.0; fixed in 1.12.1." in listed.output
    proposed = CliRunner().invoke(main, ["known", save(run_of(result), tmp_path / "results.json")])
    assert "Fixed on dygraph 1.12.1: tanh-gelu." in proposed.output


@pytest.mark.parametrize(
    ("fixed_in", "after", "others", "kind"),
    [
        ("2.0", {"framework_version": "2.1+cpu"}, [], Kind.FIXED),
        (None, {"framework_version": "2.1", "fixed": ["old"]}, [], Kind.FIXED),
        ("2.0", {"framework_version": "1.5"}, [], Kind.KNOWN_GONE),
        (None, {"framework_version": "2.1"}, [], Kind.KNOWN_GONE),
        (
            "2.0",
            {"framework_version": "2.1"},
            [finding(node="fc", known=BIASED)],
            Kind.KNOWN_GONE,
        ),
    ],
)
def test_the_gate_passes_an_upgrade_that_fixes_a_difference(fixed_in, after, others, kind):
    findings = [finding(known=Known(id="old", reason="Old.", fixed_in=fixed_in)), *others]
    baseline = run_of(cell("known", findings=findings, framework_version="1.0"))
    assert [change.kind for change in gate(run_of(cell(**after)), baseline).changes] == [kind]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("'1.10.0'", "1.10", r"yaml:1: .*(text|string)"),
        ("'1.10.0'", "latest", r"yaml:1: .*latest"),
        ("dy*", "static", r"yaml:6: .*under `tried`"),
        ("VERSIONS", ">=2", r"yaml:6: .*under `tried`"),
    ],
)
def test_bad_releases_are_refused_with_their_line(tmp_path, old, new, said):
    with pytest.raises(InputError, match=said):
        record_of(tmp_path, ALWAYS, RECORD.replace(old, new))


@pytest.mark.parametrize(
    "name",
    [
        "torch-soft-margin-overflows",
        "torch-bce-target-gradient-unfloored",
        "torch-bce-infinite-logit",
        "torch-bce-floor-in-float32",
        "torch-cosine-floored-norm-has-gradient",
        "torch-cumprod-gradient-by-division",
    ],
)
def test_a_difference_in_a_formula_that_cuda_shares_is_known_there(name):
    pytest.importorskip("torch")
    record, adapter = KnownDifferences.load(), load_adapter("torch")
    entry = next(entry for entry in record.differences if entry.id == name)
    (case,) = load_cases(shipped_suite() / "differences" / f"{entry.shown_by.case}.yaml")
    result = judge(case, adapter).model_copy(update={"device": "cuda"})
    assert name in [each.known and each.known.id for each in record.classify(result, case, adapter).findings]


def test_an_entry_may_have_been_tried_on_fewer_releases(tmp_path):
    record = record_of(tmp_path, ALWAYS, RECORD + "    tried: ['1.10.0']\n")
    assert str(record.histories["tanh-gelu"]) == "1.10.0"
    assert outcome(record, tmp_path, "1.12.1", act={"approximate": "tanh"}).findings[0].known.new_version


@pytest.mark.parametrize(("pad", "is_known"), [([0, -1], True), ([0, 1], False)])
def test_unwritten_memory_in_a_crop_may_show_at_a_later_node_of_the_plain_run(pad, is_known):
    case = case_from(f"""
    inference: true
    inputs: {{x: {{shape: [2, 4]}}}}
    model: [{{op: pad, pad: {pad}}}, {{op: linear, name: head, out_features: 2}}]
    """)
    wrong = Finding(step=0, node="head", op="linear", phase="forward", tensor="head", check="plain")
    result = Result(
        case="crop", adapter="torch-compile", device="cpu", status="fail", findings=[wrong], framework_version="2.13.0"
    )
    classified = KnownDifferences.load().classify(result, case, load_adapter("torch-compile"))
    assert (classified.status == "known") == is_known
