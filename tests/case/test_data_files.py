"""Data is held to its declaration, and is read once."""

import gzip
import hashlib
import io

import numpy as np
import pytest

from harness.case import files, load_cases
from harness.errors import InputError
from support.cases import case_from


def loaded(folder, inputs, more="", **arrays):
    for name, array in arrays.items():
        np.save(folder / name, array)
    (folder / "case.yaml").write_text(f"inputs: {{{inputs}}}\nmodel: [identity]\n{more}")
    return load_cases(folder / "case.yaml")


def test_images_and_labels_must_be_as_many(tmp_path):
    inputs = "x: {shape: [2, 3], file: x.npy}, y: {shape: [2], dtype: int64, file: y.npy}"
    with pytest.raises(InputError, match="input 'y': it has 7 rows, but input 'x' has 10"):
        loaded(tmp_path, inputs, x=np.arange(30).reshape(10, 3), y=np.arange(7))
    with pytest.raises(InputError, match="it has 8,192 rows, but input 'x' has 10"):
        loaded(tmp_path, inputs.replace("y.npy", "absent.npy, generate: digit_labels"))
    (case,) = loaded(tmp_path, inputs.replace("x.npy", "x.npy, rows: 7"))
    x, y = (case.inputs[name].source.draw(None, case.specs[name].shape, 3) for name in "xy")
    assert (x[:, 0].tolist(), y.tolist()) == ([18, 0], [6, 0])


@pytest.mark.parametrize(
    ("stored", "declared", "fits"),
    [
        ((4, 4, 3), [3, 4, 4], False),
        ((4, 6), [6, 4], False),
        ((4, 6), [2, 2, 6], True),
        ((4, 6), [1, 3, 8], False),
        ((4, 4), [1, 4, 4], True),
        ((4, 4, 1), [1, 4, 4], True),
        ((4, 4, 3), [16, 3], True),
        ((48,), [3, 4, 4], True),
        ((1,), [], True),
    ],
)
def test_a_row_may_be_flattened_or_cut_but_not_scrambled(tmp_path, stored, declared, fits):
    inputs, x = f"x: {{shape: {[2, *declared]}, file: x.npy}}", np.zeros((5, *stored))
    if fits:
        assert loaded(tmp_path, inputs, x=x)[0].specs["x"].shape == (2, *declared)
    else:
        with pytest.raises(InputError, match="input 'x': the data's rows have the shape"):
            loaded(tmp_path, inputs, x=x)


@pytest.mark.parametrize(
    ("keys", "values", "said"),
    [
        ("dtype: int64, high: 5", [0, 5], "it holds 5, but `high` is 5"),
        ("dtype: int64", [0, 0.5], "not whole numbers"),
        ("dtype: int64", [0, 1e30], "does not fit in int64"),
        ("dtype: bool", [0, 1, 2], "it is bool, but its values go from 0 to 2"),
        ("scale: 1e10", [np.nan, -1e30], "does not fit in float32"),
        ("rows: 3", [0, 1], "`rows` is 3, but the data has 2"),
    ],
)
def test_values_must_fit(tmp_path, keys, values, said):
    with pytest.raises(InputError, match=said):
        loaded(tmp_path, f"x: {{shape: [2], file: x.npy, {keys}}}", x=np.array(values))


def test_a_vocabulary_too_large_to_generate_is_refused(tmp_path):
    with pytest.raises(InputError, match="a vocabulary of at most"):
        loaded(tmp_path, "x: {shape: [2, 2], generate: tokens, high: 100000000}")


def test_numbers_may_be_hexadecimal_or_octal():
    case = case_from("seed: 0xfF\ninputs: {x: {values: [0x10, 0o10, 010, -0x1]}}\nmodel: [relu]\ndescription: '0x10'")
    assert (case.seed, case.description, case.inputs["x"].source.values.tolist()) == (255, "0x10", [16, 8, 10, -1])


def test_variants_share_one_reading_of_a_file(tmp_path, monkeypatch):
    rows, content = np.random.default_rng().random((6, 3)), io.BytesIO()
    np.save(content, rows)
    (tmp_path / "x.gz").write_bytes(gzip.compress(content.getvalue()))
    readings, read = [], files._read_array
    monkeypatch.setattr(files, "_read_array", lambda *given: readings.append(given) or read(*given))
    for _ in range(2):
        cases = loaded(tmp_path, "x: {shape: [2, 3], file: x.gz, scale: $by}", f"matrix: {{by: {list(range(32))}}}")
        assert len({id(case.inputs["x"].source.rows.values) for case in cases}) == len(readings) == 1
    # Stored results are compared by this hash.
    assert cases[-1].data_hash == hashlib.sha256(b"((6, 3), dtype('float64'))" + rows.tobytes()).hexdigest()


def test_the_data_of_all_variants_together_is_limited(tmp_path):
    arrays = {name: np.full((20_000, 3), value, np.float64) for value, name in enumerate("abc")}
    more = "memory_gib: 0.002\nmatrix: {file: [a.npy, b.npy, c.npy]}"
    assert len(loaded(tmp_path, "x: {shape: [2, 3], file: a.npy}", more, **arrays)) == 3
    with pytest.raises(InputError, match="the variants' data together is past the limit"):
        loaded(tmp_path, "x: {shape: [2, 3], file: $file}", more)
