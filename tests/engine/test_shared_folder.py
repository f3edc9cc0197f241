"""Saves to one folder damage neither one another nor what else is there."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from harness import engine
from harness.errors import InputError

FORMAT_1 = Path(__file__).parent / "format_1"


def filled(value):
    layer = engine.Linear(2, 2)
    for weight in layer.parameters():
        weight.assign(np.full(weight.shape, value, np.float32))
    return layer


def save(folder, value, **names):
    engine.save_layer(folder, filled(value), [engine.InputSpec((None, 2))], **names)


def value_in(folder, program_file="model.json"):
    loaded = engine.load_layer(folder, program_file=program_file)
    (value,) = {float(each) for weight in loaded.parameters() for each in weight.data.flat}
    return value


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_models_with_like_names_keep_their_own_weights(tmp_path):
    names = ["net.best", "net.last", "net", "net.json"]
    for start in (0, 10):
        for value, name in enumerate(names, start):
            save(tmp_path, value, program_file=name)
        assert [value_in(tmp_path, name) for name in names] == list(range(start, start + 4))
        assert len(contents(tmp_path)) == 3 * len(names)


def test_a_copy_of_a_program_keeps_the_weights_that_it_lists(tmp_path):
    save(tmp_path, 1)
    shutil.copy(tmp_path / "model.json", tmp_path / "best.json")
    save(tmp_path, 2)
    assert (value_in(tmp_path, "best.json"), value_in(tmp_path)) == (1, 2)


def test_a_file_that_has_a_weights_name_stays(tmp_path):
    save(tmp_path, 1)
    mine = next(tmp_path.glob("*.safetensors"))
    mine.write_text("mine")
    for value in (2, 3):
        save(tmp_path, value)
    assert (value_in(tmp_path), mine.read_text(), len(contents(tmp_path))) == (3, "mine", 4)


SAVES = {
    "program": lambda path: save(path.parent, 2, program_file=path.name),
    "its weights": lambda path: save(path.parent, 2, parameters_file=path.name),
    "parameters": lambda path: engine.save_parameters(path, filled(2)),
    "checkpoint": lambda path: engine.save_checkpoint(path, net := filled(2), engine.SGD(net.parameters(), lr=1)),
}
OCCUPANTS = {
    "json": lambda path: path.write_text('{"format": 1, "inputs": ["text"], "modelTopology": {}}'),
    "safetensors": lambda path: safetensors.numpy.save_file({"weight": np.ones(2)}, path, {"format": "pt"}),
    "program": lambda path: save(path.parent, 1, program_file=path.name),
    "another's weights": lambda path: save(path.parent, 1, program_file="other", parameters_file=path.name),
    "parameters": lambda path: engine.save_parameters(path, filled(1)),
}
REPLACEABLE = {("program", "program"), ("parameters", "parameters"), ("checkpoint", "parameters")}


@pytest.mark.parametrize("saved", SAVES)
@pytest.mark.parametrize("occupant", OCCUPANTS)
def test_a_save_replaces_only_its_own_kind(tmp_path, saved, occupant):
    OCCUPANTS[occupant](tmp_path / "name")
    before = contents(tmp_path)
    if (saved, occupant) in REPLACEABLE:
        SAVES[saved](tmp_path / "name")
        assert contents(tmp_path).keys() == before.keys()
        assert contents(tmp_path)["name"] != before["name"]
    else:
        with pytest.raises(InputError, match="name is not replaced, since"):
            SAVES[saved](tmp_path / "name")
        assert contents(tmp_path) == before


@pytest.mark.parametrize("saved", ["program", "parameters"])
def test_a_damaged_save_of_ours_is_replaced(tmp_path, saved):
    path = tmp_path / "name"
    SAVES[saved](path)
    path.write_bytes(path.read_bytes()[:-9])
    SAVES[saved](path)
    layer = filled(0)
    engine.load_parameters(tmp_path if saved == "program" else path, layer, program_file="name")
    assert layer.bias.data[0] == 2


def test_a_model_of_format_1_whose_save_was_cut_short_opens_and_is_replaced(tmp_path):
    shutil.copytree(FORMAT_1 / "model", tmp_path, dirs_exist_ok=True)
    name, checksum = json.loads((tmp_path / "model.json").read_text())["files"].popitem()
    (tmp_path / name).rename(tmp_path / f".{hashlib.sha256(b'model.json').hexdigest()[:8]}.{checksum[:32]}.staged")
    assert len(engine.load_layer(tmp_path).parameters()) == 3
    save(tmp_path, 1)
    assert (value_in(tmp_path), len(contents(tmp_path))) == (1, 3)


@pytest.mark.nightly
def test_a_reader_gets_whole_models_while_two_processes_save(tmp_path):
    script = """
import sys
import numpy as np
from harness import engine
layer = engine.Linear(2, 2)
for value in range(40):
    for weight in layer.parameters():
        weight.assign(np.full(weight.shape, value + int(sys.argv[1]), np.float32))
    engine.save_layer(".", layer, [engine.InputSpec((None, 2))], parameters_file="all" if value % 3 else None)
"""
    save(tmp_path, -1)
    writers = [subprocess.Popen([sys.executable, "-c", script, start], cwd=tmp_path) for start in ("0", "100")]
    try:
        while any(writer.poll() is None for writer in writers):
            value_in(tmp_path)
    finally:
        assert [writer.wait() for writer in writers] == [0, 0]
    assert value_in(tmp_path) in (39, 139)
    assert len(contents(tmp_path)) == 3
