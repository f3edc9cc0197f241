"""A plan that has been inlined behaves as it did before."""

import warnings

import numpy as np
import pytest

from harness import engine
from harness.engine import functional
from harness.engine.static import executor as executor_module
from harness.errors import InputError
from harness.ops import OPS
from support import operands
from support.engine_models import Dygraph, Static, adam, assert_same_bits, cnn, images, sgd, word_batches, words

# Their results are sized, or their calls chosen, by values.
NEVER_INLINED = {f"adaptive_max_pool{rank}d" for rank in (1, 2, 3)}


@pytest.fixture
def inlinings(monkeypatch):
    """Inlines a plan at its second run, and lists whether each attempt gave a function."""
    outcomes, inlined = [], executor_module.inlined

    def noting(*arguments):
        outcomes.append((function := inlined(*arguments)) is not None)
        return function

    monkeypatch.setattr(executor_module, "RUNS_BEFORE_INLINING", 1)
    monkeypatch.setattr(executor_module, "inlined", noting)
    return outcomes


def runs_of(example, feeds):
    layer, main, startup = engine.OpLayer(example.op, *example.specs), engine.Program(), engine.Program()
    for name, values in (example.parameters | example.buffers).items():
        getattr(layer, name).assign(values)
    with engine.building(main, startup):
        inputs = [
            engine.placeholder(key, x.shape, x.dtype.name, x.dtype.kind == "f") for key, x in example.inputs.items()
        ]
        output = layer.train(example.training)(*inputs)
        gradients = engine.append_backward(output, operands.output_gradient(output.shape, output.dtype))
    executor, weights = engine.Executor(), layer.named_weights().values()
    executor.run(startup)
    fetch = [output, *weights, *(gradients[each] for each in (*inputs, *weights))]
    return [value for feed in feeds for value in executor.run(main, feed, fetch)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sorted(OPS))
def test_every_op_gives_the_same_bits_on_values_that_it_was_not_traced_with(name, inlinings, monkeypatch):
    for wide in operands.examples(name, 5):
        example = wide.astype("float32")
        others = {key: np.roll(x, 1) for key, x in example.inputs.items()}
        feeds = [example.inputs, example.inputs, others]
        got = runs_of(example, feeds)
        with monkeypatch.context() as patch:
            patch.setattr(executor_module, "RUNS_BEFORE_INLINING", len(feeds))
            assert_same_bits(got, runs_of(example, feeds))
    assert any(inlinings) == (name not in NEVER_INLINED)


@pytest.mark.parametrize("optimizer", [adam, sgd])
@pytest.mark.parametrize(("model", "batches"), [(cnn, images(5)), (words, word_batches(5))], ids=["cnn", "sparse"])
def test_training_stays_equal_to_dygraph(model, batches, optimizer, inlinings):
    static, dygraph = (mode(model(), optimizer, batches[0]) for mode in (Static, Dygraph))
    assert_same_bits(static.train(batches), dygraph.train(batches))
    assert_same_bits(static.weights(), dygraph.weights())
    assert inlinings == [True]


def test_each_batch_size_is_inlined_for_itself(inlinings):
    batches = [images(1, size, first=step)[0] for step, size in enumerate([6, 4] * 3)]
    static, dygraph = (mode(cnn(), sgd, batches[0]) for mode in (Static, Dygraph))
    assert_same_bits(static.train(batches), dygraph.train(batches))
    assert inlinings == [True, True]


def test_indices_are_still_checked(inlinings):
    batches = word_batches(3)
    trainer = Static(words(), sgd, batches[0])
    trainer.train(batches)
    with pytest.raises(InputError, match="the index -1 is outside"):
        trainer.step((np.full(6, -1), batches[0][1]))
    assert inlinings == [True]


def function_of(formula, **inputs):
    main, executor = engine.Program(), engine.Executor()
    with engine.building(main, engine.Program()):
        output = formula(*(engine.placeholder(name, *spec) for name, spec in inputs.items()))
    return lambda *values: executor.run(main, dict(zip(inputs, values, strict=True)), [output])[0]


def test_a_branch_is_never_frozen(inlinings):
    magnitude = function_of(lambda x: engine.cond(x > 0, lambda: x, lambda: -x), x=[()])
    assert [magnitude(x) for x in (1.0, 2.0, 3.0, -4.0)] == [1, 2, 3, 4]
    assert inlinings == [False]


def test_it_warns_where_the_kernels_do(inlinings):
    loss = function_of(lambda x, y: functional.nll_loss(functional.log(x), y), x=[(1, 2)], y=[(1,), "int64"])
    with warnings.catch_warnings(action="error"):
        assert np.isnan([loss([[1.0, 2.0]], [-100]) for _ in range(3)]).all()
    with pytest.warns(RuntimeWarning, match="in log"):
        loss([[-1.0, 2.0]], [1])
    assert inlinings == [True]
