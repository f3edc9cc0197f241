"""Half-precision storage, autocast and loss scaling in the two executors."""

import random

import numpy as np
import pytest

from harness import engine
from harness.adapter.registry import load_adapter
from harness.engine import functional
from harness.engine.static.executor import RUNS_BEFORE_INLINING
from harness.errors import InputError
from harness.fuzz.models import case_of, random_document
from harness.ops import OPS, RULES
from harness.verdict import judge
from support.engine_models import (
    Dygraph,
    Static,
    adam,
    assert_same_bits,
    assert_two_devices_train_as_two_cpu_places,
    cnn,
    images,
    normal,
    word_batches,
    words,
)
from support.strict_array import StandIn

HALVES = ["bfloat16", "float16"]


def stored_in(dtype, model):
    for weight in model.named_weights().values():
        weight.data = weight.data if weight.dtype == "int64" else weight.data.astype(dtype)
    return model


def batches_in(dtype, batches):
    return [(x if x.dtype == np.int64 else x.astype(dtype), label) for x, label in batches]


@pytest.mark.parametrize(
    "keys",
    [{"dtype": "bfloat16"}, pytest.param({"dtype": "float32", "autocast": "float16"}, marks=pytest.mark.nightly)],
)
def test_every_op_and_rule_passes_the_referee_and_static_equals_dygraph(keys):
    failing = {}
    for name in (*sorted(OPS.keys() - {"cast"}), *sorted(RULES)):
        rng = random.Random(f"{name} {keys}")
        document = random_document(rng, ["linear"], name) if name in RULES else random_document(rng, [name], None)
        result = judge(case_of(name, document | keys), load_adapter("static"))
        if result.status not in ("pass", "unjudged"):
            failing[name] = result.reason
    assert failing == {}


@pytest.mark.parametrize("dtype", HALVES)
def test_a_sum_is_made_in_float32_and_rounded_once(dtype):
    table = engine.Embedding(2, 1, dtype=dtype, sparse=True)
    total = engine.Tensor(np.ones(3000), dtype=dtype).sum()
    assert (total.dtype, total.item()) == (dtype, float(np.array(3000).astype(dtype)))
    table(np.zeros(3000, np.int64)).sum().backward()
    assert_same_bits([table.weight.grad], [np.array([[3000], [0]]).astype(dtype)])


def test_operands_are_promoted_and_each_gradient_has_its_operand_s_dtype():
    half, single = engine.Tensor([1.0], True, dtype="bfloat16"), engine.Tensor([2.0], True)
    (product := half * single).backward()
    assert [product.dtype, half.grad.dtype.name, single.grad.dtype.name] == ["float32", "bfloat16", "float32"]
    assert (half * engine.Tensor(2.0)).dtype == "bfloat16"
    assert (half + engine.Tensor([2.0], dtype="float16")).dtype == "float32"


def test_a_norm_takes_float32_weights_and_a_product_does_not():
    x = engine.Tensor(normal(2, 4), dtype="bfloat16")
    assert engine.LayerNorm(4)(x).dtype == "bfloat16"
    with pytest.raises(engine.ShapeError, match="needs a weight of bfloat16"):
        engine.Linear(4, 4)(x)


def test_autocast_follows_the_place_nests_and_ends_with_an_exception():
    linear, x = engine.Linear(4, 4), normal(2, 4)
    with pytest.raises(KeyError), engine.autocast("bfloat16"):
        dtypes = [functional.softmax(linear(x), dim=1).dtype]
        with engine.autocast("float16", "cuda"):
            dtypes += [linear(x).dtype, functional.softmax(linear(x), dim=1).dtype]
        with engine.autocast(None):
            dtypes.append(linear(x).dtype)
        raise KeyError
    assert [*dtypes, linear(x).dtype] == ["bfloat16", "float16", "float32", "float32", "float32"]
    with pytest.raises(InputError, match="bfloat16, float16 or None"):
        engine.autocast("float32")


def test_a_converted_layer_follows_autocast_and_a_saved_one_keeps_it(tmp_path):
    converted, x = engine.to_static(engine.Linear(4, 4), [engine.InputSpec((None, 4))]), normal(2, 4)
    assert converted(x).dtype == "float32"
    with engine.autocast("bfloat16"):
        mixed = converted(x)
        engine.save_layer(tmp_path, converted)
    assert mixed.dtype == "bfloat16"
    assert_same_bits([engine.load_layer(tmp_path)(x).data], [mixed.data])


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(("model", "batches"), [(cnn, images), (words, word_batches)])
def test_an_inlined_plan_gives_the_bits_of_dygraph(dtype, model, batches):
    batches = batches_in(dtype, batches(RUNS_BEFORE_INLINING + 3))
    eager, static = (mode(stored_in(dtype, model()), engine.SGD, batches[0]) for mode in (Dygraph, Static))
    assert_same_bits(eager.train(batches), static.train(batches))
    assert_same_bits(eager.weights(), static.weights())
    (prepared,) = static.executor._plans[static.program].values()
    assert list(map(callable, prepared._inlined.values())) == [True]


@pytest.mark.parametrize("mode", [Dygraph, Static])
@pytest.mark.parametrize(("model", "batches"), [(cnn, images(4)), (words, word_batches(4))])
def test_two_devices_train_in_bfloat16_as_two_cpu_places(mode, model, batches):
    batches = batches_in("bfloat16", batches)
    assert_two_devices_train_as_two_cpu_places(mode, lambda: stored_in("bfloat16", model()), batches)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("place", ["cpu", StandIn()])
def test_loss_scaling_skips_an_overflow_and_saves_a_gradient_that_would_underflow(place):
    layer, x = engine.Linear(1, 1, bias=False).to(place), engine.Tensor([[1.0]], place=place)
    layer.weight.assign([[0.0]])
    scaling = engine.loss_scaling(init_scale=2.0**50, backoff_factor=2.0**-20)
    optimizer, weights = engine.SGD(layer.parameters(), lr=1.0, loss_scale=scaling), []
    for _ in range(2):
        with engine.autocast("float16"):
            optimizer.minimize(functional.cast(layer(x), dtype="float32").sum() * 2.0**-30)
        weights.append(layer.weight.item())
    assert (weights, optimizer.loss_scale()) == ([0.0, -(2.0**-30)], 2.0**30)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_checkpoint_holds_half_weights_and_state_and_resumes_in_the_other_mode(dtype, tmp_path):
    batches = batches_in(dtype, images(3))
    first, second = (mode(stored_in(dtype, cnn()), adam, batches[0]) for mode in (Dygraph, Static))
    first.train(batches[:2])
    assert {state["exp_avg_sq"].dtype.name for state in first.optimizer.state().values()} == {dtype}
    engine.save_checkpoint(tmp_path / "state", first.model, first.optimizer)
    engine.load_checkpoint(tmp_path / "state", second.model, second.optimizer, second.scope)
    assert_same_bits(first.train(batches[2:]), second.train(batches[2:]))
    assert_same_bits(first.weights(), second.weights())
