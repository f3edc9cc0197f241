"""The device path, on a stand-in. Nothing here runs on a GPU."""

import contextlib
import dataclasses
import inspect
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import engine
from harness.adapter.driver import Driver
from harness.case.load import load_cases
from harness.errors import InputError, SkippedError
from harness.ops import OPS, Spec
from harness.ops.devices import scatter_add
from harness.verdict.fingerprints import digest
from parity_adapters import own
from support import strict_array
from support.engine_models import (
    Dygraph,
    Static,
    adam,
    assert_same_bits,
    assert_two_devices_train_as_two_cpu_places,
    cnn,
    images,
    word_batches,
    words,
)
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
    with pytest.raises(SkippedError, match=r"parity-harness\[cuda13\]"):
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
    assert_two_devices_train_as_two_cpu_places(mode, model, batches)


@pytest.mark.parametrize("mode", [Dygraph, Static])
def test_a_checkpoint_resumes_on_a_device(mode, tmp_path):
    batches = images(3)
    first, second = (mode(cnn(), adam, batches[0], [StandIn()]) for _ in range(2))
    first.train(batches[:2])
    engine.save_checkpoint(tmp_path / "state", first.model, first.optimizer, first.scope)
    engine.load_checkpoint(tmp_path / "state", second.model, second.optimizer, second.scope)
    assert_same_bits(first.train(batches[2:]), second.train(batches[2:]))
    assert_same_bits(first.weights(), second.weights())


def test_the_stand_in_adds_repeated_rows_in_no_fixed_order():
    terms, rows = StandIn().put(np.random.default_rng(0).normal(size=200)), StandIn().put(np.zeros(200, int))
    totals = [StandIn().put(np.zeros(1)) for _ in range(8)]
    for total in totals:
        strict_array.NAMESPACE.add.at(total, rows, terms)
    assert len({total.item() for total in totals}) > 1


@pytest.mark.parametrize("count", [0, 1, 2, 64, 201])
@pytest.mark.parametrize("axis", [0, 1])
def test_repeated_positions_add_up_to_the_same_bits_every_time(count, axis):
    rng, put = np.random.default_rng(0), StandIn().put
    rows, terms = rng.integers(0, 3, count), rng.normal(size=(4, count) if axis else (count, 4)).astype("float32")
    terms.flat[:1] = np.inf
    on_host, on_device = ((slice(None), each) if axis else each for each in (rows, put(rows)))
    first, *others = (scatter_add((4, 4), on_device, put(terms)).get() for _ in range(4))
    assert all(first.tobytes() == other.tobytes() for other in others)
    np.testing.assert_allclose(first, scatter_add((4, 4), on_host, terms), atol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_on_a_device_is_that_of_the_host(dtype):
    values = np.array([1.0, -1.0, 0.1, -0.1, 0.3, 6.0, -3.0, 0.0, 1e20, 1e-20, np.inf, np.nan], dtype)
    x, y = (engine.Tensor(each, place=StandIn()) for each in (values[:, None], values))
    with np.errstate(all="ignore"):
        assert strict_array.NAMESPACE.remainder(x.data, 0.1).get()[0] < 0
        np.testing.assert_array_equal((x % y).data.get(), values[:, None] % values, strict=True)
        np.testing.assert_array_equal((x % 0.1).data.get(), values[:, None] % 0.1, strict=True)


def test_a_norm_whose_squares_overflow_is_right_on_a_device():
    x = engine.Tensor(np.array([[-3e30, 3e30], [-1, 1]], "float32"), place=StandIn())
    layer = engine.OpLayer(OPS["layer_norm"](normalized_shape=2), Spec((2, 2), "float32")).to(StandIn())
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(layer(x).data.get(), [[-1, 1], [-1, 1]], rtol=1e-4)


class OnStandIn:
    def places(self, job):
        return [StandIn(index=index) for index in range(job.stage.places)]


def _shipped_cases_that_scatter():
    words = ("embedding", "gather", "index_select", "adaptive_max_pool")
    files = sorted((Path(__file__).parents[2] / "cases").glob("*/*.yaml"))
    cases = (file for file in files if file.parent.name != "known_differences")
    return [file for file in cases if any(f"op: {word}" in file.read_text() for word in words)]


@pytest.mark.parametrize("file", _shipped_cases_that_scatter(), ids=lambda file: file.stem)
def test_static_equals_dygraph_on_a_device_bit_for_bit(file):
    for case in load_cases(file):
        stages = tuple(dataclasses.replace(stage, sorted_gradients=True) for stage in case.stages)
        case, runs = dataclasses.replace(case, stages=stages), []
        for mode in (own.Dygraph, own.Static):
            driver = Driver(case, type("Adapter", (OnStandIn, mode), {})(), "cpu")
            with contextlib.closing(driver.steps(recorded=False)) as case_steps:
                runs.append([digest(case, case_step) for case_step in itertools.islice(case_steps, 3)])
        assert runs[0] == runs[1] != []
