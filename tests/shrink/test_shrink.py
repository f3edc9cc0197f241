import numpy as np
import pytest

from harness.case import find_case_files, load_cases
from harness.case.flat import Flat
from harness.case.load import shipped_suite
from harness.graph.nodes import all_nodes
from harness.runner.pool import Pool, Settings
from harness.shrink.drafts import mended
from harness.shrink.reference import own_steps
from harness.shrink.search import Size, shrink
from harness.shrink.symptom import Symptom
from harness.support.yaml_text import case_text
from support.scripts import NO_DEADLINE, case_from, faulty_project, parity, witness_on

NESTED = """
    matrix: {width: [6]}
    inputs:
      x: {shape: [4, 3, 5], file: data.npy}
      h0: {shape: [4, 8], carry: rnn.h}
    model:
      - op: unroll
        name: rnn
        state: {h: {start: h0, next: new_h}}
        layers:
          - {op: cat, inputs: [item, h], dim: 1}
          - {op: linear, name: fc, out_features: 8}
          - {op: tanh, name: new_h}
      - {op: sequential, name: head, layers: [{op: linear, name: fc, out_features: $width}, relu]}
      - {op: mean, name: m}
      - {op: lt, name: small, other: 100}
      - {op: cond, name: gate, inputs: [head], if: small, then: [{op: linear, out_features: $width}, GUILTY]}
      - {op: mean, name: loss}
    train:
      optimizer: {type: OPTIMIZER, lr: 0.1, groups: [{params: [head], lr: 0.01}], clip: {type: norm, max_norm: 1}}
      loader: {samples: 12, shuffle: true}
    phases:
      - {name: first, epochs: 2, save: {as: checkpoint}, events: [{step: 1, freeze: [rnn]}]}
      - {name: second, steps: 2, load: {from: first}}
"""
TWO_FAULTS = """\
matrix: {act: [relu, sin]}
inputs:
  x: {shape: [4, 6]}
model: [$act, {op: add, inputs: [x], other: 5}, softsign]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with faulty_project(tmp_path_factory.mktemp("project")) as project:
        np.save(project.cases / "data.npy", np.random.default_rng(0).standard_normal((12, 3, 5)))
        yield project


@pytest.fixture(scope="module")
def pool(project):
    with Pool(Settings(rerun=False)) as pool:
        yield pool


def nested(project, guilty="tanh", optimizer="sgd"):
    return case_from(project.cases, NESTED.replace("GUILTY", guilty).replace("OPTIMIZER", optimizer))


def shrunk(pool, case, folder, **wanted):
    """The case is read back from a file in another folder, and must give the same finding."""
    witness = witness_on(pool, case, "faulty", **wanted)
    outcome = shrink(pool, witness, NO_DEADLINE)
    small = case_from(folder, case_text(outcome.witness.case.origin.document))
    assert outcome.finished
    assert Symptom.of(witness_on(pool, small, "faulty", **wanted).finding) == Symptom.of(witness.finding)
    return small, outcome.runs


def test_a_flat_case_trains_as_the_original_does(project):
    case = nested(project)
    flat = mended(Flat(case).document(), case.origin)
    assert {entry["op"] for entry in flat.origin.document["model"]}.isdisjoint({"unroll", "sequential"})
    assert [each.loss_value for each in own_steps(flat, 7)] == [each.loss_value for each in own_steps(case, 7)]


def test_every_shipped_model_and_difference_has_a_flat_form():
    for file in find_case_files([shipped_suite() / "models", shipped_suite() / "differences"]):
        case = load_cases(file)[0]
        flat = mended(Flat(case).document(), case.origin)
        assert flat, file
        assert Size.of(flat).steps == Size.of(case).steps


def test_the_guilty_node_is_taken_out_of_a_branch_and_keeps_the_size_that_it_needs(project, pool, tmp_path):
    small, runs = shrunk(pool, nested(project, guilty="sin"), tmp_path, op="sin")
    assert small.ops == ["sin"]
    assert Size.of(small)[:3] == (1, 1, 0)
    assert small.specs["x"].shape == (3,)
    assert runs < 20


def test_a_fault_that_needs_a_value_keeps_that_value(project, pool, tmp_path):
    text = "{inputs: {x: {values: [[0, 1, 0], [1, 0, 1.25]]}}, model: [{op: mul, other: 2.5}, softsign, tanh]}"
    small, _ = shrunk(pool, case_from(project.cases, text), tmp_path, op="softsign")
    assert small.ops == ["softsign"]
    assert small.origin.document["inputs"]["x"]["values"] == [3.1]


def test_a_late_fault_of_the_optimizer_keeps_only_the_steps_that_it_needs(project, pool, tmp_path):
    small, _ = shrunk(pool, nested(project, optimizer="adagrad"), tmp_path, phase="update")
    assert Size.of(small)[:2] == (1, 3)
    assert small.origin.document["train"]["optimizer"] == {"type": "adagrad"}


@pytest.mark.parametrize("op", ["mish", "selu"])
@pytest.mark.nightly
def test_a_crash_or_an_error_is_shrunk(project, pool, tmp_path, op):
    text = f"{{inputs: {{x: {{shape: [2]}}}}, model: [{{op: linear, out_features: 2}}, {op}, tanh]}}"
    small, _ = shrunk(pool, case_from(project.cases, text), tmp_path, check="fault")
    assert small.ops == [op]
    assert small.specs["x"].size == 1


def test_with_no_time_the_case_stays_as_it_is(project, pool):
    witness = witness_on(pool, nested(project, guilty="sin"), "faulty")
    outcome = shrink(pool, witness, deadline=0)
    assert (outcome.witness, outcome.runs, outcome.finished) == (witness, 0, False)


def test_the_command_picks_a_variant_and_a_finding_and_overwrites_nothing(project):
    path = project.write("two", text=TWO_FAULTS)
    (project.root / "two_shrunk.yaml").write_text("mine")
    result = parity("shrink", path, "--adapter", "faulty", "--case", "two[act=sin]", "--finding", 2)
    assert result.exit_code == 0, result.output
    assert "From 3 nodes, 1 step, 96 elements to 1 node, 1 step, 2 elements" in result.output
    assert "\nWrote two_shrunk_2.yaml, which gives: At step 0" in result.output
    assert (project.root / "two_shrunk.yaml").read_text() == "mine"
    (small,) = load_cases(project.root / "two_shrunk_2.yaml")
    assert [node.op.name for node in all_nodes(small.model)] == ["softsign"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--adapter", "dygraph"], "gives no finding on dygraph: pass"),
        (["--adapter", "faulty", "--finding", "3"], "no finding 3 on faulty: 1 finding; 2 findings"),
        (["--adapter", "fualty"], "did you mean 'faulty'?"),
        (["--adapter", "faulty", "--case", "two[act=sine]"], "did you mean 'two[act=sin]'?"),
        (["--adapter", "faulty", "--out", "cases/two.yaml"], "is the case itself"),
    ],
)
def test_bad_input_is_refused(project, options, message):
    path = project.write("two", text=TWO_FAULTS)
    result = parity("shrink", path, *options)
    assert result.exit_code == 2
    assert message in result.output
    assert path.read_text() == TWO_FAULTS


@pytest.mark.parametrize("command", ["shrink", "repro"])
def test_a_miss_of_expect_cannot_be_shrunk_and_is_not_bad_input(project, command):
    path = project.write("miss", text="{inputs: {x: {values: [1]}}, model: [{op: sum, name: s}], expect: {s: 2}}")
    result = parity(command, path, "--adapter", "dygraph")
    assert (result.exit_code, "a miss of the case's own `expect`" in result.output) == (1, True)
