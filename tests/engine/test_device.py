"""The device path, on a stand-in. Nothing here runs on a GPU."""

import inspect
import sys

import numpy as np
import pytest

from harness import engine
from harness.errors import InputError, SkippedError
from support import strict_array
from support.engine_models import Dygraph, Static, adam, assert_same_bits, cnn, images, word_batches, words
from support.strict_array import StandIn


def test_places_parse():
    assert [str(engine.Place.parse(text)) for text in ("cpu", "cpu:1", "cuda")] == [
        "cpu:0",
        "cpu:1",
        "cuda:0",
    ]
    with pytest.raises(InputError, match="unknown place 'gpu'"):
        engine.Place.parse("gpu")


def test_cuda_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SkippedError, match=r"parity-harness\[cuda\]"):
        engine.Tensor([1.0], place="cuda")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: x + np.ones(3),
        lambda x: np.ones(3) * x,
        lambda x: np.exp(x),
        lambda x: np.asarray(x),
        lambda x: x[np.array([0])],
        lambda x: x + StandIn(index=1).put(np.ones(3)),
        lambda x: x.sum(where=x > 0),
        lambda x: x.__setitem__(StandIn().put(np.array([0, 0])), 1.0),
    ],
)
def test_the_stand_in_refuses(misuse):
    with pytest.raises((TypeError, IndexError)):
        misuse(StandIn().put(np.ones(3)))


def test_the_stand_in_offers_only_what_cupy_has():
    cupy = pytest.importorskip("cupy")
    assert all(callable(getattr(cupy, name)) for name in strict_array.UNARY + strict_array.BINARY)
    for name, arguments in strict_array.FUNCTIONS.items():
        function, names = getattr(cupy, name), arguments.split()
        listed = [each for each in inspect.signature(function).parameters if each != "kwargs"]
        assert listed[: len(names)] == names[: len(listed)]
        assert all(each in function.__doc__ for each in names[len(listed) :])
    for name, arguments in strict_array.METHODS.items():
        documented = getattr(cupy.ndarray, name).__doc__.splitlines()[0]
        positions = [documented.index(f" {argument}") for argument in arguments.split()]
        assert positions == sorted(positions)


@pytest.mark.parametrize("mode", [Dygraph, Static])
@pytest.mark.parametrize(("model", "batches"), [(cnn, images(4)), (words, word_batches(4))])
def test_two_devices_train_as_two_cpu_places_and_nothing_comes_to_the_host(mode, model, batches):
    runs = []
    for places in (["cpu", "cpu:1"], [StandIn(), StandIn(index=1)]):
        trainer = mode(model(), adam, batches[0], places)
        strict_array.reads.clear()
        trainer.step(*batches[:2])
        trainer.step(*batches[2:])
        assert strict_array.reads == []
        runs.append(trainer.weights())
    assert_same_bits(*runs)


@pytest.mark.parametrize("mode", [Dygraph, Static])
def test_a_checkpoint_resumes_on_a_device(mode, tmp_path):
    batches = images(3)
    first, second = (mode(cnn(), adam, batches[0], [StandIn()]) for _ in range(2))
    first.train(batches[:2])
    engine.save_checkpoint(tmp_path / "state", first.model, first.optimizer, first.scope)
    engine.load_checkpoint(tmp_path / "state", second.model, second.optimizer, second.scope)
    assert_same_bits(first.train(batches[2:]), second.train(batches[2:]))
    assert_same_bits(first.weights(), second.weights())
