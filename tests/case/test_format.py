import gzip
import json
import re
import struct
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from click.testing import CliRunner

from harness.case import find_case_files, load_cases
from harness.case.feeds import Feeds
from harness.case.load import shipped_suite
from harness.cli import main
from harness.graph.nodes import all_nodes
from harness.support.documents import Document
from support.cases import case_from

PLAIN = "inputs:\n  x: {shape: [2, 3]}\nmodel:\n  - {op: linear, name: fc, out_features: 1}\n  - mean\n"
TRAINED = PLAIN + "train: {steps: 3, optimizer: {type: sgd, lr: 0.001}}\n"


def batches(case, name, place=0):
    (stage,) = case.stages
    feeds = Feeds(case, stage)
    return [feeds.at(step, place).inputs[name] for step in stage.steps()]


@pytest.mark.parametrize(
    "saved",
    [
        TRAINED.replace("\n", "\r\n").encode(),
        b"\xef\xbb\xbf" + TRAINED.encode(),
        TRAINED.replace("0.001", "1e-3").encode(),
        TRAINED.replace("0.001}}", "1.0E-3}}  # the rate").encode(),
        ("---\n" + TRAINED + "...\n\n").encode(),
        TRAINED.replace("{type: sgd, lr: 0.001}", "{type: 'sgd', lr: .001}").encode(),
    ],
)
def test_how_a_file_is_saved_changes_nothing(tmp_path, saved):
    (tmp_path / "case.yaml").write_bytes(saved)
    assert load_cases(tmp_path / "case.yaml")[0].hash == case_from(TRAINED).hash


def test_a_number_in_quotes_is_a_number():
    quoted = case_from(
        TRAINED.replace("0.001", "'1e-3'").replace("steps: 3", 'steps: "3"').replace("[2, 3]", "['2', 3]")
    )
    assert (quoted.stages, quoted.specs) == (case_from(TRAINED).stages, case_from(TRAINED).specs)


def test_words_that_old_yaml_reads_as_truth_values_stay_names():
    case = case_from("inputs: {y: {shape: [2]}}\nmodel: [{op: relu, name: on}, {op: tanh, name: no, inputs: [on]}]")
    assert [node.name for node in case.model] == ["on", "no"]


def test_merge_keys_fill_in_what_a_mapping_leaves_out():
    assert Document("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "").data["b"] == {"x": 1, "y": 3}


def test_default_weights_are_random_and_stay_when_another_node_is_added():
    first = case_from("inputs: {x: {shape: [4, 3]}}\nmodel: [{op: batch_norm, name: bn}]").initial_weights()
    second = case_from("inputs: {x: {shape: [4, 3]}}\nmodel: [tanh, {op: batch_norm, name: bn}]").initial_weights()
    assert sorted(first) == ["bn.bias", "bn.running_mean", "bn.running_var", "bn.weight"]
    for path, values in first.items():
        assert len(np.unique(values)) == 3
        np.testing.assert_array_equal(values, second[path])


@pytest.mark.parametrize("name", ["rows.npy", "rows.npz", "rows.idx", "rows.idx.gz"])
def test_a_file_is_cut_into_batches_and_starts_over(tmp_path, name):
    rows = np.arange(15, dtype="u1").reshape(5, 3)
    content = struct.pack(">4B2I", 0, 0, 8, 2, 5, 3) + rows.tobytes()
    data = tmp_path / "data"
    data.mkdir()
    np.save(data / "rows.npy", np.asfortranarray(rows))
    np.savez(data / "rows.npz", x=rows, other=rows[:1])
    (data / "rows.idx").write_bytes(content)
    (data / "rows.idx.gz").write_bytes(gzip.compress(content))
    (tmp_path / "case.yaml").write_text(TRAINED.replace("[2, 3]}", f"[2, 3], file: {name}, scale: 2, offset: -1}}"))
    drawn = batches(load_cases(tmp_path / "case.yaml", data)[0], "x")
    np.testing.assert_array_equal(drawn, rows[[[0, 1], [2, 3], [4, 0]]] * 2.0 - 1)


def test_the_hash_follows_the_data(tmp_path):
    (tmp_path / "case.yaml").write_text(PLAIN.replace("[2, 3]}", "[2, 3], file: x.npy}"))
    hashes = []
    for value in (1, 2):
        np.save(tmp_path / "x.npy", np.full((2, 3), value))
        hashes.append(load_cases(tmp_path / "case.yaml")[0].hash)
    assert hashes[0] != hashes[1]


def test_text_becomes_ids_whose_rows_go_on_from_batch_to_batch(tmp_path):
    (tmp_path / "words.txt").write_text("a b a c\r\n\r\na b d\r\na a a\r\n")
    (tmp_path / "case.yaml").write_text(
        "inputs:\n  ids: {shape: [2, 2], text: words.txt, high: 4}\n"
        "  next: {shape: [2, 2], text: words.txt, high: 4, shift: 1}\n"
        "model: [{op: embedding, num_embeddings: 4, embedding_dim: 1}, mean]\ntrain: {steps: 2, optimizer: sgd}"
    )
    (case,) = load_cases(tmp_path / "case.yaml")
    # By frequency a is 0, the end of a line 1 and b 2; c and d share 3.
    np.testing.assert_array_equal(batches(case, "ids"), [[[0, 2], [1, 0]], [[0, 3], [2, 3]]])
    np.testing.assert_array_equal(batches(case, "next"), [[[2, 0], [0, 2]], [[3, 1], [3, 1]]])


def test_a_loader_gives_each_sample_once_an_epoch_in_a_new_order():
    case = case_from(PLAIN + "train: {epochs: 2, optimizer: sgd, loader: {samples: 7, shuffle: true}}")
    drawn = batches(case, "x")
    assert [len(batch) for batch in drawn] == [2, 2, 2, 1] * 2
    first, second = np.concatenate(drawn[:4])[:, 0], np.concatenate(drawn[4:])[:, 0]
    assert len(set(first)) == 7
    assert sorted(first) == sorted(second)
    assert list(first) != list(second)


def test_events_last_until_the_next():
    case = case_from(
        PLAIN + "train: {steps: 4, optimizer: sgd, events: "
        "[{step: 1, freeze: [fc.bias], layers: eval}, {step: 3, unfreeze: [fc], lr: 0.5, batch: 1}]}"
    )
    steps = [(len(step.trainable), step.training, step.lr, step.batch_size) for step in case.stages[0].steps()]
    assert steps == [(2, True, None, None), (1, False, None, None), (1, False, None, None), (2, False, 0.5, 1)]


def test_unrolled_copies_share_their_weights():
    case = case_from(
        "inputs: {x: {shape: [2, 3, 4]}}\n"
        "model: [{op: unroll, name: loop, layers: [{op: linear, name: fc, out_features: 5}]}]"
    )
    users = [node.name for node in all_nodes(case.model) if node.weights.get("weight") == "loop.fc.weight"]
    assert users == ["loop.0.fc", "loop.1.fc", "loop.2.fc"]
    assert case.specs["loop"].shape == (2, 3, 5)


def test_a_matrix_names_its_variants(tmp_path):
    path = tmp_path / "wide.yaml"
    path.write_text(
        "matrix: {n: [1, 2], act: {smooth: tanh}}\n" + PLAIN.replace(": 1}", ": $n}").replace("mean", "$act")
    )
    assert [(case.name, case.specs["fc"].shape, case.ops) for case in load_cases(path)] == [
        ("wide[n=1,act=smooth]", (2, 1), ["linear", "tanh"]),
        ("wide[n=2,act=smooth]", (2, 2), ["linear", "tanh"]),
    ]


def test_check_prints_each_nodes_shape(tmp_path):
    (tmp_path / "case.yaml").write_text(PLAIN)
    outcome = CliRunner().invoke(main, ["check", str(tmp_path)])
    assert outcome.exit_code == 0
    assert re.search(r"fc +linear +float32\[2, 1\] +weight \[1, 3\], bias \[1\]", outcome.output)


def test_the_schema_takes_shipped_cases_and_refuses_a_wrong_argument():
    validator = jsonschema.Draft202012Validator(json.loads(CliRunner().invoke(main, ["schema"]).output))
    for path in find_case_files(shipped_suite() / folder for folder in ("basics", "scenarios", "optimizers")):
        validator.validate(Document.read(path).data)
    for old, new in (("out_features", "width"), ("mean", "meen"), ("lr:", "rate:"), ("steps", "stops")):
        assert not validator.is_valid(Document(TRAINED.replace(old, new), "").data)


def test_the_manuals_examples_load(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/cases.md").read_text(), re.DOTALL)
    assert len(examples) >= 4
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert load_cases(tmp_path / "example.yaml")


def test_writing_to_a_sample_leaves_the_dataset_alone():
    case = case_from(PLAIN + "train: {epochs: 2, optimizer: sgd, loader: {samples: 7}}")
    samples, fresh = (Feeds(case, case.stages[0]).samples for _ in range(2))
    for _ in range(2):
        samples[3][0][:] = 0
    np.testing.assert_array_equal(samples[3][0], fresh[3][0])
    assert samples[3][0].all()
