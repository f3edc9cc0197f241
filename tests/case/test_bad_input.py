import gzip
import struct

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.case import load_cases
from harness.cli import main
from harness.errors import InputError

GOOD = """\
inputs:
  x: {shape: [4, 3]}
  label: {shape: [4], dtype: int64, high: 2}
model:
  - {op: linear, name: fc, out_features: 2}
  - relu
  - {op: cross_entropy, name: loss, inputs: [fc, label]}
train:
  steps: 2
  optimizer: {type: adam, lr: 1e-3}
"""

BOMB = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 12)
)


def refusal(tmp_path, text):
    path = tmp_path / "bad.yaml"
    path.write_text(text)
    with pytest.raises(InputError) as caught:
        load_cases(path)
    return str(caught.value).removeprefix(f"{path}:")


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        ("op: linear", "op: linar", 5, "unknown op 'linar'; did you mean 'linear'?"),
        ("- relu", "- ReLU", 6, "did you mean 'relu'?"),
        ("out_features", "out_feature", 5, "unknown argument of linear 'out_feature'; did you mean 'out_features'?"),
        ("out_features", "in_features: 3, out_features", 5, "input sizes are inferred"),
        (", out_features: 2", "", 5, "linear needs 'out_features'"),
        ("out_features: 2", "out_features: 2.5", 5, "should be a valid integer, but is 2.5"),
        ("[fc, label]", "[fc, labl]", 7, "unknown node or input 'labl'; did you mean 'label'?"),
        ("[fc, label]", "[fc]", 7, "takes the inputs"),
        ("name: loss", "name: fc", 7, "the name 'fc' is used twice"),
        ("name: fc,", "name: f.c,", 5, "cannot be a name"),
        ("  steps: 2", "  steps: 2\n  steps: 3", 10, "the key 'steps' is repeated (first on line 9)"),
        ("steps: 2", "step: 2", 9, "unknown key 'step'; did you mean 'steps'?"),
        ("steps: 2", "steps: 2000000", 9, "1000000"),
        ("type: adam", "type: adamm", 10, "did you mean 'adam'?"),
        ("lr: 1e-3", "learning_rate: 1e-3", 10, "unknown argument of adam 'learning_rate'"),
        ("lr: 1e-3", "lr: -1", 10, "greater than or equal to 0"),
        ("label: {shape: [4]", "label: {shape: [5]", 7, "node 'loss' (cross_entropy)"),
        ("high: 2", "high: 3", 3, "input 'label' can hold 2, which is out of range: node 'loss'"),
        ("shape: [4], dtype: int64, high: 2", "values: [0, 1, -1, 0], dtype: int64", 3, "can hold -1"),
        ("shape: [4], dtype: int64, high: 2", "values: [0, 1, 0.5, 0], dtype: int64", 3, "not whole numbers"),
        ("dtype: int64, high: 2", "high: 2", 3, "add `dtype: int64`"),
        ("x: {shape: [4, 3]}", "x: {shap: [4, 3]}", 2, "did you mean 'shape'?"),
        ("x: {shape: [4, 3]}", "x: {values: [[1, 2], [3]]}", 2, "rows of the list differ in length"),
        ("x: {shape: [4, 3]}", "x: {shape: [4, 3], file: gone.npy}", 2, "name its folder with --data-dir"),
        ("x: {shape: [4, 3]}", "x: {shape: [100000, 100000]}", 2, "the limit is 134,217,728"),
        ("out_features: 2", "out_features: 1000000000", 5, "the limit is"),
        ("out_features: 2", "out_features: 2, frozen: [wieght]", 5, "did you mean 'weight'?"),
        ("out_features: 2", "out_features: 2, init: {weight: [[1]]}", 5, "has the shape [2, 3], not [1, 1]"),
        ("steps: 2", "steps: 2\n  loss: fc", 10, "the loss must be one float"),
        ("train:", "expect: {fc.wieght: 1}\ntrain:", 8, "did you mean 'fc.weight'?"),
        ("train:", "expect: {x.grad: [[1, 1, 1], [1, 1, 1], [1, 1, 1], [1, 1, 1]]}\ntrain:", 8, "needs no gradient"),
        ("train:", "format: 2\ntrain:", 8, "newer than this release"),
        ("train:", "tolerance: 0.1\ntrain:", 8, "unknown key 'tolerance'"),
        ("train:", "---\ntrain:", 9, "a second YAML document"),
        ("  - relu", "\t- relu", 6, "indent with spaces, not tabs"),
        ("steps: 2", "steps:\xa02", 10, "no-break space"),
        ("- relu", "- !!python/object/apply:os.getcwd []", 6, "tags such as"),
        ("- relu", "- relu # \xe9\xe9\xe9\n\x1b", 7, "control characters are not allowed"),
        ("[4, 3]", "(4, 3)", 2, "write a list in square brackets"),
        ("[fc, label]", "(fc, label)", 7, "write a list in square brackets"),
        ("{shape: [4, 3]}", "\n    shape: (4, 3)", 3, "write a list in square brackets"),
        ("lr: 1e-3", "lr:1e-3", 10, "'lr:1e-3'; put a space after the colon"),
        ("lr: 1e-3", "lr=1e-3", 10, "'lr=1e-3'; write `key: value`"),
        ("- relu", "- dropout: 0.5", 6, "as in {op: dropout, p: 0.5}"),
        ("train:", "dtype: half\ntrain:", 8, "'float16', 'float32' or 'float64', but is 'half'"),
        ("[4, 3]}", "[4, 3], shift: 1}", 2, "`shift` is for `text`"),
        ("[4, 3]}", "[4, 3], key: images}", 2, "there is no `file`"),
        ("steps: 2", "steps: $n", 9, "should be a valid integer"),
        ("train:\n  steps: 2", "matrix: {count: [1]}\ntrain:\n  steps: $cuont", 10, "did you mean 'count'?"),
        ("steps: 2", "steps: 2\n  events: [{step: 2, lr: 1}]", 10, "the last is 1"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_cause(tmp_path, old, new, line, said):
    assert old in GOOD
    message = refusal(tmp_path, GOOD.replace(old, new))
    assert message.startswith(f"{line}: ")
    assert said in message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "the file is empty"),
        ("# only a comment\n", "the file is empty"),
        ("- relu\n", "a case is a mapping"),
        ("#" * (1 << 20) + "\n", "the limit is 1,048,576"),
        ("a: " + "[" * 41 + "]" * 41, "the nesting is deeper than the limit"),
        ("a: " + "[" * 100_000, "nesting"),
        (BOMB, "aliases expanded"),
        ("a: &a [*a]", "unknown anchor"),
        ("matrix: {a: [0,1,2,3,4,5,6], b: [0,1,2,3,4,5,6], c: [0,1,2,3,4,5,6]}", "343 variants"),
        ("inputs: {x: {shape: [1, 99999, 1]}}\nmodel: [{op: unroll, layers: [relu]}]", "limit of 20,000 nodes"),
    ],
    ids=lambda value: value[:20],
)
def test_an_empty_or_oversized_file_is_refused(tmp_path, text, said):
    assert said in refusal(tmp_path, text)


def test_tags_without_brackets_are_still_a_list(tmp_path):
    (tmp_path / "tagged.yaml").write_text(f"description: (a draft, for now)\ntags: quick, two words\n{GOOD}")
    assert load_cases(tmp_path / "tagged.yaml")[0].tags == ("quick", "two words")


CYCLE = "{type: sgd, schedule: {type: one_cycle, total_steps: 5}}"


@pytest.mark.parametrize(
    ("train", "fits", "said"),
    [
        (f"train:\n  steps: N\n  optimizer: {CYCLE}", 5, "6 updates"),
        (f"train:\n  {{steps: N, accumulate: 2,\n  optimizer: {CYCLE}}}", 11, "6 updates"),
        (f"train:\n  {{steps: N, alternate: [{{optimizer: sgd}},\n  {{optimizer: {CYCLE}}}]}}", 11, "6 updates"),
        (
            f"train:\n  steps: 2\n  optimizer: {CYCLE}\nphases:\n"
            "  - {name: a, save: {as: parameters}}\n"
            "  - {name: b, load: {from: a}, save: {as: checkpoint}}\n"
            "  - {name: c, load: {from: b}, save: {as: checkpoint}}\n"
            "  - {name: d, load: {from: c}, steps: N}",
            1,
            "6 updates by the end of the phase 'd'",
        ),
    ],
    ids=["plain", "accumulated", "alternating", "resumed"],
)
def test_a_cycle_must_last_for_every_update(tmp_path, train, fits, said):
    text = GOOD.partition("train:")[0] + train
    (tmp_path / "fits.yaml").write_text(text.replace("N", str(fits)))
    assert load_cases(tmp_path / "fits.yaml")
    message = refusal(tmp_path, text.replace("N", str(fits + 1)))
    assert message == f"10: one_cycle ends at total_steps = 5, but its optimizer makes {said}"


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("x.idx", idx(np.ones((8, 3)))[:-5], "is cut off: it should hold 24 values, and has 19"),
        ("x.gz", gzip.compress(idx(np.ones((8, 3))))[:-12], "cut off or damaged"),
        ("x.idx", idx(np.ones((8, 5))), "cannot be cut into batches of [4, 3]"),
        ("x.npy", b"1,2,3\n", "is not a .npy, .npz or IDX file"),
        ("x.npz", b"PK\x03\x04 cut", "cut off or damaged"),
        ("x.idx", struct.pack(">4B2I", 0, 0, 8, 2, 1 << 30, 1 << 30), "the limit is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_data_file_is_named(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path, GOOD.replace("[4, 3]}", f"[4, 3], file: {name}}}"))
    assert message.startswith("2: input 'x'")
    assert said in message


def test_a_label_late_in_a_file_is_checked(tmp_path):
    np.save(tmp_path / "labels.npy", np.array([0] * 500 + [7]))
    assert "can hold 7" in refusal(tmp_path, GOOD.replace("high: 2", "file: labels.npy"))


MISSPELT = """\
inputs: {x: {shape: [2, 3]}}
matrix: {act: [tanh, sigmod, gellu]}
model:
  - rellu
  - $act
  - {op: cond, if: x, then: [tanhh], else: [{op: linar}]}
  - op: sequentail
    layers:
      - {op: unroll, layers: [sofmax]}
"""


def test_every_unknown_op_is_listed_at_once(tmp_path):
    (file := tmp_path / "bad.yaml").write_text(MISSPELT)
    outcome = CliRunner().invoke(main, ["check", str(file)])
    assert outcome.exit_code == 2
    assert outcome.output.removeprefix("Error: ").splitlines() == [
        f"{file}:{line}: in bad[act={variant}]: unknown op {wrong!r}; did you mean {right!r}?"
        for line, variant, wrong, right in [
            (4, "tanh", "rellu", "relu"),
            (6, "tanh", "tanhh", "tanh"),
            (6, "tanh", "linar", "linear"),
            (7, "tanh", "sequentail", "sequential"),
            (9, "tanh", "sofmax", "softmax"),
            (5, "sigmod", "sigmod", "sigmoid"),
            (5, "gellu", "gellu", "gelu"),
        ]
    ]


def test_the_command_exits_with_2_and_no_traceback(tmp_path):
    (tmp_path / "bad.yaml").write_text(GOOD.replace("relu", "rellu"))
    outcome = CliRunner().invoke(main, ["check", str(tmp_path)])
    assert outcome.exit_code == 2
    assert outcome.output == f"Error: {tmp_path / 'bad.yaml'}:6: unknown op 'rellu'; did you mean 'relu'?\n"


PIECES = st.sampled_from(
    ["", "0", "-1", "null", "[]", "{}", "[[]]", "x", ".nan", "1e999", "true", "9" * 30, "{a: 1}", "[1, 2]", '"']
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_no_edit_of_a_case_ends_in_a_traceback(tmp_path_factory, data):
    words = GOOD.replace(",", " , ").replace("}", " }").replace("]", " ]").replace("[", "[ ").split(" ")
    words[data.draw(st.sampled_from([index for index, word in enumerate(words) if word]))] = data.draw(PIECES)
    path = tmp_path_factory.getbasetemp() / "edited.yaml"
    path.write_text(" ".join(words))
    try:
        outcome = load_cases(path)[0].name
    except InputError as error:
        outcome = str(error)
    assert outcome == "edited" or outcome.startswith(f"{path}:")
