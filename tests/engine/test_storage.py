import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import engine
from harness.engine.storage import files
from harness.errors import InputError
from support.engine_models import (
    Dygraph,
    Static,
    adam,
    assert_same_bits,
    cnn,
    images,
    sgd,
    word_batches,
    words,
)

FORMAT_1 = Path(__file__).parent / "format_1"
NAMED = {"program_file": "net.json", "parameters_file": "net.weights"}
both_layouts = pytest.mark.parametrize("names", [{}, NAMED], ids=["file a weight", "one file"])


def trained(steps=2):
    trainer = Static(cnn(), sgd, images(1)[0])
    trainer.train(images(steps))
    return trainer


def save(trainer, folder, **names):
    engine.save_inference_model(folder, trainer.program, [trainer.x], [trainer.logits], trainer.scope, **names)


def weights_in(folder, program_file="model.json", **_):
    loaded = engine.load_layer(folder, program_file=program_file)
    return {name: weight.data for name, weight in loaded.named_weights().items()}


@both_layouts
def test_a_static_model_trains_on_in_either_mode(tmp_path, names):
    trainer, later = trained(), images(3, size=5, first=2)
    save(trainer, tmp_path, **names)
    assert len(list(tmp_path.iterdir())) == (2 if names else 1 + len(trainer.weights()))
    where = {"program_file": names.get("program_file", "model.json")}
    assert "cross_entropy" not in (tmp_path / where["program_file"]).read_text()
    rebuilt = Static(cnn(), sgd, later[0])
    engine.load_parameters(tmp_path, rebuilt.program, rebuilt.scope, **where)
    expected = trainer.train(later)
    loaded = [mode(engine.load_layer(tmp_path, **where).train(), sgd, later[0]) for mode in (Dygraph, Static)]
    for other in (rebuilt, *loaded):
        assert_same_bits(other.train(later), expected)
        assert_same_bits(other.weights(), trainer.weights())


def test_a_loaded_program_switches_between_eval_and_train(tmp_path):
    model, x = cnn(), images(1)[0][0]
    engine.save_layer(tmp_path, model, [engine.InputSpec((None, 1, 8, 8), name="image")])
    assert model.training
    executor = engine.Executor()
    program, _, outputs = engine.load_inference_model(tmp_path, executor)
    assert_same_bits(executor.run(program, {"image": x}, outputs), [model.eval()(x).data])
    assert_same_bits(executor.run(program.clone(training=True), {"image": x}, outputs), [model.train()(x).data])


def test_another_process_trains_a_model_without_its_source(tmp_path):
    trainer, ((x, label),) = trained(), images(1, first=5)
    save(trainer, tmp_path)
    np.savez(tmp_path / "batch.npz", x=x, label=label)
    script = """
import numpy as np
from harness import engine
model, batch = engine.load_layer(".").train(), np.load("batch.npz")
loss = engine.functional.cross_entropy(model(batch["x"]), batch["label"])
engine.SGD(model.parameters(), lr=0.1).minimize(loss)
engine.save_parameters("after.safetensors", model)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    trainer.step((x, label))
    after = Dygraph(cnn(), sgd, None)
    engine.load_parameters(tmp_path / "after.safetensors", after.model)
    assert_same_bits(after.weights(), trainer.weights())


def resumable(parameters):
    return engine.Adam(parameters, lr=0.05, schedule=engine.schedule("exponential", gamma=0.9), accumulate=2)


@pytest.mark.parametrize(("first", "second"), list(itertools.product([Dygraph, Static], repeat=2)))
@pytest.mark.parametrize(("model", "batches"), [(cnn, images(7)), (words, word_batches(7))])
def test_a_checkpoint_resumes_bit_for_bit_even_while_accumulating(tmp_path, first, second, model, batches):
    before, after = first(model(), resumable, batches[0]), second(model(), resumable, batches[0])
    before.optimizer.set_lr(0.03, scope=before.scope)
    before.train(batches[:3])
    engine.save_checkpoint(tmp_path / "state", before.model, before.optimizer, before.scope)
    engine.load_checkpoint(tmp_path / "state", after.model, after.optimizer, after.scope)
    assert_same_bits(before.train(batches[3:]), after.train(batches[3:]))
    assert_same_bits(before.weights(), after.weights())


@both_layouts
def test_an_interrupted_save_leaves_one_whole_model(tmp_path, monkeypatch, names):
    old, new, replace = trained(1), trained(2), Path.replace
    for allowed in itertools.count():
        save(old, tmp_path, **names)
        renames = iter(range(allowed))

        def interrupted(source, target, renames=renames):
            if next(renames, None) is None:
                raise KeyboardInterrupt
            return replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", interrupted)
            try:
                save(new, tmp_path, **names)
                break
            except KeyboardInterrupt:
                pass
        assert_same_bits(weights_in(tmp_path, **names), old.weights())
    assert allowed > 1
    assert_same_bits(weights_in(tmp_path, **names), new.weights())
    assert not list(tmp_path.glob(".*"))


def test_saving_again_removes_the_old_models_files_only(tmp_path):
    save(trained(1), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    save(trained(1), tmp_path, parameters_file="all")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all", "model.json", "notes.txt"]


@pytest.mark.parametrize(
    "name", ["model/model.json", "model/model.0.table.weight.safetensors", "checkpoint.safetensors"]
)
@pytest.mark.parametrize("damage", ["cut", "changed", "empty", "missing"])
def test_a_damaged_file_is_refused_by_name(tmp_path, name, damage):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    path = tmp_path / name
    content = path.read_bytes()
    changed = (
        content.replace(b"true", b"false", 1) if name.endswith("json") else content[:-1] + bytes([content[-1] ^ 1])
    )
    path.write_bytes({"cut": content[:-9], "changed": changed}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    with pytest.raises(InputError, match=path.name):
        engine.load_layer(tmp_path / "model")
        engine.load_parameters(tmp_path / "checkpoint.safetensors", words())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda document: document.update(format=2), "has format 2"),
        (
            lambda document: document.update(files={"../checkpoint.safetensors": "0" * 64}),
            "not the name of a file",
        ),
        (lambda document: document["eval"]["block"]["ops"][1].update(op="tanhh"), "model.json.*'tanh'"),
        (lambda document: document["train"]["block"]["ops"].reverse(), "model.json is damaged"),
        (lambda document: document.pop("inputs"), "model.json is damaged: inputs"),
    ],
)
def test_a_program_with_a_right_checksum_is_still_checked(tmp_path, edit, message):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "model" / "model.json"
    document = json.loads(path.read_text())
    del document["sha256"]
    edit(document)
    path.write_text(files.sealed(document))
    with pytest.raises(InputError, match=message):
        engine.load_layer(path.parent)


def test_names_stay_inside_the_folder(tmp_path):
    layer, folder = engine.Linear(2, 2), tmp_path / "deep" / "model"
    layer.weight.name, layer.bias.name = "../../x", "..\\..\\x"
    engine.save_layer(folder, layer, [engine.InputSpec((None, 2))])
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {folder}
    assert_same_bits(weights_in(folder), {"../../x": layer.weight.data, "..\\..\\x": layer.bias.data})
    with pytest.raises(InputError, match="not the name of a file"):
        engine.save_layer(folder, layer, [engine.InputSpec((None, 2))], parameters_file="../x")


def test_a_load_that_does_not_fit_changes_nothing():
    model = words(rows=12)
    model["out"].bias = engine.Parameter(np.zeros(5, np.float32))
    before = model["table"].weight.numpy()
    with pytest.raises(InputError, match=r"'out.bias' as float32\[4\], not float32\[5\]"):
        engine.load_parameters(FORMAT_1 / "checkpoint.safetensors", model)
    with pytest.raises(InputError, match=r"holds the optimizers \['adam'\]"):
        engine.load_checkpoint(FORMAT_1 / "checkpoint.safetensors", model, sgd(model.parameters()))
    assert_same_bits([model["table"].weight.data], [before])


def test_outputs_that_need_an_unsaved_input_are_refused(tmp_path):
    trainer = trained(1)
    with pytest.raises(InputError, match="depend on 'label'"):
        engine.save_inference_model(tmp_path, trainer.program, ["x"], [trainer.loss], trainer.scope)


def test_files_of_format_1_keep_opening():
    """They hold `words()` after two steps of `adam` on `word_batches(2)`."""
    batches = word_batches(3)
    resumed = Dygraph(words(), adam, None)
    engine.load_checkpoint(FORMAT_1 / "checkpoint.safetensors", resumed.model, resumed.optimizer)
    assert [state["step"] for state in resumed.optimizer.state().values()] == [2, 2, 2]
    logits = engine.load_layer(FORMAT_1 / "model")(np.array([3])).numpy()
    np.testing.assert_allclose(logits, [[1.015904, -0.2840982, 0.2489303, -0.157853]], rtol=1e-5)
    assert_same_bits([resumed.model(np.array([3])).data], [logits])
    resumed.step(batches[2])
    np.testing.assert_allclose(resumed.weights()["out.bias"], [0.3205961, -0.2044769, 0.3106115, -0.3007172], rtol=1e-5)
