"""The template and the tutorial's adapter, installed by pip and found through their entry points."""

import itertools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness.adapter.registry import load_adapter
from harness.case.load import shipped_suite
from harness.cli import main
from harness.fuzz.conformance import Suite, conformance_suite, generated_cases, with_shortfalls
from harness.ops import OPS, RULES
from harness.store import RENDERED_FILES
from harness.verdict import judge
from support.cases import case_from
from support.projects import forget_adapters
from support.runs import cell, run_of

ROOT = Path(__file__).parents[2]
TEMPLATE = ROOT / "examples" / "backend"


def pip_install(source, target):
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *options, "--target", str(target), str(source)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def parity(*arguments):
    return CliRunner().invoke(main, [*arguments, "-j", "1"], catch_exceptions=False)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    pip_install(shutil.copytree(TEMPLATE, folder / "source"), folder / "site")
    return folder / "site"


@pytest.fixture
def tiny(project, installed):
    """A project with its own copy of the installed template."""
    shutil.copytree(installed, project.site, dirs_exist_ok=True)
    forget_adapters()
    yield project
    for module in [name for name in sys.modules if name.startswith("tiny_backend")]:
        del sys.modules[module]


@pytest.fixture
def few_shipped(monkeypatch):
    monkeypatch.setattr("harness.fuzz.conformance.shipped_suite", lambda: shipped_suite() / "basics")


def plant(project, file, right, wrong):
    path = project.site / "tiny_backend" / file
    assert path.read_text().count(right) == 1
    path.write_text(path.read_text().replace(right, wrong))


@pytest.mark.nightly
def test_the_template_passes_the_shipped_suite_or_says_what_it_lacks(tiny):
    assert parity("run", str(shipped_suite()), "--adapters", "tiny", "--no-cache").exit_code == 0
    run, adapter = tiny.report(), load_adapter("tiny")
    assert (len(adapter.ops), sorted(adapter.optimizers)) == (10, ["adam", "sgd"])
    assert {result.status for result in run.results} == {"pass", "unsupported"}
    assert sum(result.status == "pass" for result in run.results) >= 20
    for result in run.results:
        if missing := sorted(set(run.cases[result.case].ops).difference(adapter.ops)):
            assert result.reason.partition(", nor the ")[0].endswith(", ".join(missing))


@pytest.mark.nightly
def test_the_template_conforms(tiny):
    outcome = parity("conformance", "tiny", "--count", "4")
    assert outcome.exit_code == 0, outcome.output
    results = tiny.report().results
    assert {result.status for result in results} == {"pass"}
    assert sum(result.case.startswith("generated_") for result in results) == 4 * 12 < len(results)
    assert (tiny.root / "parity-report" / "index.html").exists()


def test_planted_bugs_fail_at_their_nodes_and_an_op_that_never_ran_is_named(tiny, few_shipped):
    plant(tiny, "ops.py", "[grad * y * (1 - y)]", "[grad * y * (1 - y) * 1.001]")
    plant(tiny, "optimizers.py", "(1 - first**count)", "1")
    plant(
        tiny,
        "ops.py",
        "    axis = dim if",
        "    from harness.adapter import UnsupportedError as No\n    raise No\n    #",
    )
    outcome = parity("conformance", "tiny", "--count", "2")
    assert outcome.exit_code == 1
    assert "Never exercised: softmax.\n" in outcome.output
    results = {result.case: result for result in tiny.report().results}
    findings = [finding for result in results.values() for finding in result.findings]
    assert {(finding.op, finding.phase) for finding in findings} == {("sigmoid", "backward"), ("adam", "update")}
    assert "first_moment_uncorrected" in {finding.variant for finding in findings}
    failed = next(each for name, each in results.items() if name.startswith("generated_sigmoid") and each.findings)
    assert (failed.findings[0].node, failed.findings[0].cause) == ("n0", "the result is scaled by 1.001")
    assert parity(*shlex.split(failed.command)[1:]).exit_code == 1


def test_an_op_that_never_ran_fails_a_run_with_no_finding(tiny, few_shipped):
    outcome = parity("conformance", "tiny", "--count", "1", "--device", "cuda")
    assert {result.status for result in tiny.report().results} == {"unsupported"}
    assert (outcome.exit_code, "Never exercised: add, cross_entropy," in outcome.output) == (1, True)


def test_every_format_s_verdict_has_an_op_that_never_ran(tiny, few_shipped):
    refusing = "    from harness.adapter import UnsupportedError as No\n    raise No\n    #"
    plant(tiny, "ops.py", "    axis = dim if", refusing)
    outcome = parity("conformance", "tiny", "--count", "1")
    assert {result.status for result in tiny.report().results} == {"pass", "unsupported"}
    assert (outcome.exit_code, outcome.output.splitlines()[-1]) == (
        1,
        "tiny does not conform. Never exercised: softmax.",
    )
    texts = {name: (tiny.root / "parity-report" / name).read_text() for name in RENDERED_FILES}
    assert '<failure type="unexercised" message="softmax"' in texts["junit.xml"]
    for text in (outcome.output, texts["index.html"], texts["summary.md"]):
        assert "Declared ops never exercised" in text
        assert "Nothing unexpected" not in text


def test_an_adapter_that_refuses_most_cases_does_not_conform_nor_pass_the_gate(tiny, few_shipped):
    refusing = """if job.case.name.startswith("generated") and not job.case.name.endswith("_0"):
            from harness.adapter import UnsupportedError
            raise UnsupportedError("not today")
        return TinyTrainer(job)"""
    plant(tiny, "adapter.py", "return TinyTrainer(job)", refusing)
    outcome = parity("conformance", "tiny", "--count", "3")
    assert outcome.exit_code == 1
    assert "Cases judged: 12 of 36 generated" in outcome.output
    assert "tiny does not conform. Barely exercised: add, " in outcome.output
    assert CliRunner().invoke(main, ["gate", "parity-report"]).exit_code == 1


def test_an_operand_whose_gradient_is_always_refused_is_never_exercised(tiny, few_shipped):
    refusing = """nodes = [node for node in job.whole_graph() if node.op.name == "sigmoid"]
        if any(node.inputs[0] in job.case.needing_gradient(step) for step in job.stage.steps() for node in nodes):
            from harness.adapter import UnsupportedError
            raise UnsupportedError("no backward pass yet")
        return TinyTrainer(job)"""
    plant(tiny, "adapter.py", "return TinyTrainer(job)", refusing)
    plant(tiny, "adapter.py", "return OPS", 'return ["sigmoid"]')
    plant(tiny, "adapter.py", "return OPTIMIZERS", "return []")
    outcome = parity("conformance", "tiny", "--count", "12")
    assert {result.status for result in tiny.report().results} == {"pass", "unsupported"}
    assert (outcome.exit_code, "not conform. Never exercised: sigmoid (x.grad)." in outcome.output) == (1, True)
    gated = CliRunner().invoke(main, ["gate", "parity-report"])
    assert (gated.exit_code, "sigmoid (x.grad)" in gated.output) == (1, True)


def declaring(ops, optimizers=()):
    adapter = type("Few", (type(load_adapter("dygraph")),), {"ops": ops, "optimizers": optimizers, "features": ()})()
    adapter.name = "few"
    return adapter


def test_any_op_can_be_declared_alone_and_any_optimizer_with_two_ops():
    for op in OPS:
        assert [case.ops for case in generated_cases(declaring([op]), 0, 1)] == [[op]]
    for rule, ending in zip(RULES, itertools.cycle(["cross_entropy", "mean", "mse_loss"])):
        *_, case = generated_cases(declaring(["linear", ending], [rule]), 0, 1)
        assert (case.ops, case.optimizers) == (sorted(["linear", ending]), [rule])


@pytest.mark.parametrize(("seed", "op"), list(enumerate(["tanh", "sign", "add", "linear", "batch_norm", "gru"])))
def test_one_case_exercises_every_gradient_buffer_and_update(seed, op):
    adapter = declaring(["linear", "mse_loss", op], ["adam"])
    parts = {case.name: judge(case, adapter).parts for case in generated_cases(adapter, seed, 1)}
    own = parts[f"generated_{op}_0"][op]
    assert all(own.values())
    assert len(own) >= {"add": 2, "linear": 3, "batch_norm": 5, "gru": 5}.get(op, 1)
    assert parts["generated_adam_0"]["adam"] == {"an update": True, "a later update": True}


def test_all_that_an_adapter_lacks_is_named_at_once():
    case = case_from(
        "inputs: {x: {shape: [4, 3]}}\nmodel: [prelu, tanh, mean]\ntrain: {steps: 2, optimizer: sgd, accumulate: 2}"
    )
    assert judge(case, declaring(["tanh"])).reason == (
        "few does not implement the ops mean, prelu, nor the optimizer sgd, nor the feature accumulate"
    )


def test_generated_cases_replace_no_other_file(tmp_path, few_shipped):
    def written():
        return conformance_suite(declaring(["add"]), tmp_path / "generated", 0, 1).files[-1]

    first = written()
    assert written() == first
    first.write_text("# mine\n")
    assert (written().parent.name, first.read_text()) == ("generated_2", "# mine\n")


def test_the_seed_decides_the_cases():
    first, again, other = ([each.hash for each in generated_cases(declaring(["add"]), seed, 3)] for seed in (1, 1, 2))
    assert first == again != other


def test_the_tutorial(project, few_shipped):
    tutorial = (ROOT / "docs/backends.md").read_text().partition("## The toolkit")[0]
    blocks = re.findall(r"```(\w+)\n(?:# (\S+)\n)?(.*?)```", tutorial, re.DOTALL)
    assert [language for language, _, _ in blocks] == ["python", "toml", "sh", "text"]
    for _, file, text in blocks[:2]:
        Path(file).write_text(text)
    install, check = blocks[2][2].splitlines()
    assert install == "pip install ."
    pip_install(".", project.site)
    forget_adapters()
    outcome = parity(*shlex.split(check)[1:])
    assert (outcome.exit_code, outcome.output.endswith(blocks[3][2])) == (0, True), outcome.output

    (project.site / "my_backend.py").write_text(blocks[0][2].replace(" ** 2", ""))
    shutil.rmtree(project.site / "__pycache__", ignore_errors=True)
    outcome = parity("conformance", "mine", "--count", "2", "--seed", "2")
    assert (outcome.exit_code, outcome.output.splitlines()[-1]) == (1, "mine does not conform.")
    assert "in the backward pass of n0 (tanh)" in outcome.output


def test_a_generated_case_that_leaves_nothing_to_judge_is_no_failure():
    adapter = load_adapter("dygraph")
    results = [cell("unjudged", case, "dygraph") for case in ("generated_linear_1", "shipped")]
    suite = Suite([], [], {"generated_linear_1": "linear"}, 0)
    finished = with_shortfalls(adapter, suite, run_of(*results))
    assert [each.is_unexpected() for each in finished.results] == [False, True]
    assert "linear" in finished.unexercised
