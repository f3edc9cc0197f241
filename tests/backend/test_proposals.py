"""`parity known`: from a failing run to a record that names those failures, and no others."""

import re

import pytest
from click.testing import CliRunner

from harness.cli import main
from harness.known.proposals import propose
from harness.known.record import KnownDifferences, differences_in
from harness.results import CaseInfo, Finding, Result, Run
from harness.support.documents import Document
from harness.verdict import judge
from support.cases import adapter_running, case_from
from support.projects import CASE, KNOWN_CRASH

SCALED = {"variant": "factor", "cause": "the result is scaled by 2"}
ENTRY = "{id: old, adapters: a, versions: '>0', op: relu, variant: zero, reason: Mine.}"


def known(*arguments):
    return CliRunner().invoke(main, ["known", *map(str, arguments)], catch_exceptions=False)


def failure(adapter="mine", case="a", status="fail", version="1.0", flaky=False, **keys):
    keys = {"step": 0, "node": "fc", "op": "linear", "phase": "forward", "tensor": "fc"} | keys
    cell = {"case": case, "adapter": adapter, "device": "cpu"}
    return Result(**cell, status=status, framework_version=version, flaky=flaky, findings=[Finding(**keys)])


def fault(problem, status="error", **keys):
    return failure(status=status, check="fault", message=f"At step 0, in fc (linear): {problem}", **keys)


def run_of(*results):
    return Run(results=list(results), cases={"a": CaseInfo(ops=["linear", "tanh"], optimizers=["sgd"])})


def saved(folder, *results):
    (folder / "results.json").write_text(run_of(*results).model_dump_json())
    return folder


@pytest.mark.nightly
def test_the_round_trip(project):
    for name in ("wrong", "wrong-again", "raise", "segfault", "fine"):
        project.write(name)
    arguments = ("--adapters", "hazardous", "--no-rerun", "-j", "1")
    assert project.run(*arguments).exit_code == 1
    record = project.cases / "known_differences.yaml"
    record.write_text(known("parity-report").stdout)
    entries = differences_in(Document.read(record))
    # The hazard scales the gradient that it shows, so the update that follows looks too small.
    behaviours = ["error", "crash", "the result is scaled by 1.5", "the result is scaled by 0.666667"]
    assert [entry.status or entry.cause for entry in entries] == behaviours
    assert all(entry.id in known().stdout for entry in entries)

    assert project.run(*arguments).exit_code == 0
    assert set(project.statuses().values()) == {"known", "pass"}
    assert known("parity-report").stdout.endswith("differences: []\n")

    hazards = project.site / "hazards.py"
    hazards.write_text(hazards.read_text().replace("* 1.5", "* 1.25").replace("gave up", "gave up twice"))
    project.write("exit")
    assert project.run(*arguments).exit_code == 1
    changed = {"wrong": "fail", "wrong-again": "fail", "raise": "error", "exit": "crash"}
    assert project.statuses() == changed | {"segfault": "known", "fine": "pass"}


def test_an_entry_does_not_cover_the_same_number_in_another_phase():
    def doubled(kind):
        def spoil(step, record):
            tensors = getattr(record.places[0], kind)
            tensors[{"values": "y", "gradients": "x"}[kind]] *= 2

        return adapter_running(spoil=spoil)

    case = case_from("inputs: {x: {shape: [9], requires_grad: true}}\nmodel: [{op: sin, name: y}]")
    record = KnownDifferences(propose(run_of(judge(case, doubled("values"))))[0])
    for kind, status in (("values", "known"), ("gradients", "fail")):
        assert record.classify(judge(case, doubled(kind)), case, doubled(kind)).status == status


def test_an_error_at_no_known_node_is_recorded_by_its_text():
    def raising(text):
        def spoil(step, record):
            raise RuntimeError(text)

        def start(job):
            object.__setattr__(job, "announce", lambda node, phase: None)
            return True

        return adapter_running(spoil=spoil, when=start)

    case = case_from(CASE)
    result = judge(case, raising("bad [1] at 0x7f00aa00bb00"))
    assert result.findings[0].node == ""
    record = KnownDifferences(propose(Run(results=[result], cases={case.name: case.info}))[0])
    for text, status in (("bad [1] at 0x7f11cc11dd11", "known"), ("bad 1 at 0x7f00aa00bb00", "error")):
        assert record.classify(judge(case, raising(text)), case, raising(text)).status == status


def test_findings_share_an_entry_only_where_version_and_behaviour_are_equal():
    results = [failure(name, **SCALED) for name in ("mine", "mine@old", "my[other]")]
    results += [failure("mine@new", version="2.0+cpu", **SCALED), failure(case="b", variant="zero", cause="zero")]
    entries, refusals = propose(run_of(*results))
    assert [(entry.adapters, entry.versions, entry.devices, entry.cause) for entry in entries] == [
        (["mine", "my[[]other]"], "==1.0", ["cpu"], SCALED["cause"]),
        (["mine"], "==2.0+cpu", ["cpu"], SCALED["cause"]),
        (["mine"], "==1.0", ["cpu"], None),
    ]
    assert entries[0].is_about("my[other]", "1.0", "cpu")
    assert (len({entry.id for entry in entries}), refusals) == (3, [])


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (failure(), "no cause"),
        (failure(flaky=True, **SCALED), "did not repeat"),
        (failure(version="nightly", **SCALED), "'nightly'"),
        (
            failure(variant="factor", cause="by 2 (other values elsewhere)", first_cause="by 2"),
            "other values",
        ),
        (fault("SIGSEGV.", "crash", node="", op=""), "op is not known"),
        (Result(case="a", adapter="mine", device="cpu", status="error", reason="It is broken"), "mend the adapter"),
    ],
)
def test_what_cannot_be_recorded_is_listed_with_why(tmp_path, result, why):
    outcome = known(saved(tmp_path, result))
    assert differences_in(Document(outcome.stdout, "output")) == []
    assert re.search(f"Cannot record a on mine .*{why}", outcome.stderr)


@pytest.mark.parametrize(
    "text", ["a: b # c", "'\"\\ d", "x\n- id: y", "1e-3", "tRue", "*a (b", "é\u2028\x1b[0m", "a\\\tb"]
)
def test_a_user_s_text_stays_text(tmp_path, text):
    results = [fault(text, adapter=text, case=text), failure(op=text, variant="factor", cause=text)]
    first, second = differences_in(Document(known(saved(tmp_path, *results)).stdout, "output"))
    assert first.is_about(text, "1.0", "cpu")
    assert re.fullmatch(first.message, text)
    assert f"Seen in {text}: " in first.reason
    assert (second.op, second.cause) == ([text], text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "# why\n" + KNOWN_CRASH + "# the end",
        f"differences:\n- {ENTRY}  # kept\n\n# the version\nformat: 1\n",
        f"\ufeff---\r\ndifferences:\r\n    - {ENTRY}\r\n...\r\n",
        "differences: []  # none yet\nformat: 1\n",
        f"differences: [  # flow\n  {ENTRY}]\n",
        '{"differences": []}',
    ],
)
def test_appending_keeps_all_that_is_there_and_adds_an_entry_once(tmp_path, text):
    record, results = tmp_path / "record.yaml", saved(tmp_path, failure(**SCALED), fault("oh, [no].", case="b"))
    record.write_bytes(text.encode())
    assert known(results, "--append", record).exit_code == 0
    written = record.read_bytes().decode()
    remaining = iter(written)
    assert all(character in remaining for character in text.replace(" []", ""))
    assert len(differences_in(Document.read(record))) == 2 + text.count("id:")
    edited = written.replace("EDIT", "Fine").replace("mine-linear-factor", "renamed").encode()
    record.write_bytes(edited)
    assert "Already there: 2." in known(results, "--append", record).stderr
    assert record.read_bytes() == edited


def test_appending_creates_a_file_and_follows_a_link(tmp_path):
    link, record = tmp_path / "link.yaml", tmp_path / "record.yaml"
    link.symlink_to(record)
    known(saved(tmp_path, failure(**SCALED)), "--append", link)
    assert (link.is_symlink(), len(differences_in(Document.read(record)))) == (True, 1)


@pytest.mark.parametrize("content", [CASE.encode(), b"differences: [", b"format: 2\ndifferences: []", b"\xff"])
def test_a_file_that_is_no_record_is_left_alone(tmp_path, content):
    record = tmp_path / "record.yaml"
    record.write_bytes(content)
    outcome = known(saved(tmp_path, failure(**SCALED)), "--append", record)
    assert (outcome.exit_code, "record.yaml" in outcome.stderr, record.read_bytes()) == (2, True, content)


def test_bad_usage(tmp_path):
    results = saved(tmp_path, failure(**SCALED))
    for arguments in (["--append", "x"], [tmp_path / "absent"], [results, "--append", tmp_path / "no" / "x.yaml"]):
        assert known(*arguments).exit_code == 2
