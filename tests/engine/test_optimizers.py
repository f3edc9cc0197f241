import copy
import random
import tracemalloc

import numpy as np
import pytest

from harness import engine
from harness.errors import InputError
from harness.ops import RULES
from support.engine_models import (
    Dygraph,
    Static,
    adam,
    assert_same_bits,
    cnn,
    images,
    normal,
    sgd,
    word_batches,
    words,
)

both_modes = pytest.mark.parametrize("mode", [Dygraph, Static])


def test_groups_schedule_clip_and_a_new_rate():
    first, second = engine.Parameter(0.0), engine.Parameter(0.0)
    optimizer = engine.SGD(
        [{"params": [first]}, {"params": [second], "lr": 4.0}],
        lr=1.0,
        schedule=engine.schedule("exponential", gamma=0.5),
        clip=engine.clip("value", clip_value=2.0),
    )
    for _ in range(2):
        optimizer.minimize(first + second * 8)
    assert (first.item(), second.item(), optimizer.lr(1)) == (-1.5, -12, 1)
    assert optimizer.last_gradients() == ([1, 8], [1, 2])
    optimizer.set_lr(8.0, group=0)
    optimizer.minimize(first + second * 8)
    assert (first.item(), second.item()) == (-3.5, -14)


@both_modes
def test_accumulation_sums_gradients_and_updates_once(mode):
    batches = word_batches(2)
    summing = mode(words(), lambda each: engine.SGD(each, lr=0.05, accumulate=2), batches[0])
    start = summing.weights()
    summing.step(batches[0])
    assert_same_bits(summing.weights(), start)
    summing.step(batches[1])
    averaging = mode(words(), sgd, batches[0], ["cpu", "cpu:1"])
    averaging.step(*batches)
    for name, value in summing.weights().items():
        assert not np.array_equal(value, start[name])
        np.testing.assert_allclose(value, averaging.weights()[name], atol=1e-7)


def test_data_parallel_steps_agree_and_keep_the_first_places_buffers():
    batches = images(4)
    eager, static = (mode(cnn(), adam, batches[0], ["cpu", "cpu:1"]) for mode in (Dygraph, Static))
    alone = Dygraph(cnn(), adam, batches[0])
    alone.step(batches[0])
    eager.step(*batches[:2])
    assert_same_bits([eager.weights()["norm.running_mean"]], [alone.weights()["norm.running_mean"]])
    assert not np.array_equal(eager.weights()["out.weight"], alone.weights()["out.weight"])
    eager.step(*batches[2:])
    static.step(*batches[:2])
    static.step(*batches[2:])
    assert_same_bits(eager.weights(), static.weights())


@both_modes
@pytest.mark.parametrize("rule", ["sgd", "adagrad", "adam"])
def test_a_sparse_gradient_trains_as_a_dense_one(mode, rule):
    batches = word_batches(4)
    sparse, dense = (
        mode(words(each), lambda p: engine.Optimizer(rule, p, lr=0.1), batches[0]) for each in (True, False)
    )
    sparse.train(batches)
    dense.train(batches)
    assert isinstance(sparse.optimizer.last_gradients(sparse.scope).summed[0], engine.SparseRows)
    np.testing.assert_allclose(sparse.weights()["table.weight"], dense.weights()["table.weight"], atol=1e-6)


@both_modes
@pytest.mark.parametrize("rule", ["sgd", "adagrad"])
def test_a_sparse_step_allocates_nothing_of_the_tables_size(mode, rule):
    batches, rows = word_batches(3), 200_000
    trainer = mode(words(rows=rows), lambda each: engine.Optimizer(rule, each), batches[0])
    trainer.train(batches[:2])
    tracemalloc.start()
    trainer.step(batches[2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows // 2


def test_startup_restores_a_table_that_was_updated_in_place():
    batches = word_batches(1)
    trainer = Static(words(), sgd, batches[0])
    start = trainer.weights()
    trainer.train(batches)
    trainer.executor.run(trainer.startup)
    assert_same_bits(trainer.weights(), start)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda p: engine.Optimizer("adan", [p]), "did you mean 'adam'"),
        (lambda p: engine.SGD([p], lr=-1.0), "lr"),
        (lambda p: engine.SGD([{"params": [p], "momentun": 0.9}]), "did you mean 'momentum'"),
        (lambda p: engine.SGD([{"params": [p]}, {"params": [p]}]), "two groups"),
        (lambda p: engine.SGD([p * 2]), "trains Parameters"),
        (lambda p: engine.SGD([p], accumulate=0), "at least 1"),
        (lambda p: engine.SGD([p]).set_lr(0.1, group=1), "no group 1"),
        (lambda p: engine.SGD([p]).set_lr(0.1, scope=engine.Scope()), "startup"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(engine.Parameter(1.0))


def test_a_static_optimizer_needs_its_scope():
    trainer = Static(words(), sgd, word_batches(1)[0])
    with pytest.raises(InputError, match="scope"):
        trainer.optimizer.set_lr(0.5)
    trainer.optimizer.set_lr(0.5, scope=trainer.scope)
    assert trainer.scope["sgd.lr.0"] == 0.5


@pytest.mark.parametrize("name", sorted(RULES))
def test_parameters_that_are_updated_together_get_the_bits_that_they_would_get_alone(name):
    rule = RULES[name](**RULES[name].propose(random.Random(name)))
    shapes = [(), (3,), (2, 4), (100, 100), (5,)]
    together, alone = ([engine.Parameter(normal(*shape, seed=len(shape))) for shape in shapes] for _ in range(2))
    optimizers = [engine.Optimizer(rule, together), *(engine.Optimizer(rule, [each]) for each in alone)]
    for step in range(7):
        for position, pair in enumerate(zip(together, alone, strict=True)):
            # One falls behind the others in its count of steps.
            grad = None if (step, position) == (1, 1) else normal(*shapes[position], seed=step)
            pair[0].grad = pair[1].grad = grad
        for optimizer in optimizers:
            optimizer.step()
    assert_same_bits([each.data for each in together], [each.data for each in alone])


def test_a_deep_copy_of_an_optimizer_goes_on_by_itself():
    batches = images(4)
    original = Dygraph(cnn(), adam, batches[0])
    original.train(batches[:2])
    twin = copy.deepcopy(original)
    assert_same_bits(twin.train(batches[2:]), original.train(batches[2:]))
    for ours, theirs in zip(twin.optimizer.state().values(), original.optimizer.state().values(), strict=True):
        assert_same_bits(ours, theirs)
