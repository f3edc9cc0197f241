import tracemalloc

import numpy as np
import pytest

from harness import engine
from harness.engine import Executor, Program, Tensor, building, functional, placeholder
from harness.errors import InputError
from support.engine_models import Dygraph, Static, adam, assert_same_bits, bits, cnn, images, normal, sgd


def gradient_in_both_modes(formula, x):
    tensor = Tensor(x, requires_grad=True)
    formula(tensor).backward()
    main = Program()
    with building(main, Program()):
        variable = placeholder("x", x.shape, requires_grad=True)
        gradient = engine.append_backward(formula(variable))[variable]
    (fetched,) = Executor().run(main, {"x": x}, [gradient])
    assert bits(fetched) == bits(tensor.grad)
    return fetched


def test_training_equals_dygraph_bit_for_bit_over_changing_batch_sizes():
    batches = images(3) + images(2, size=4) + images(1)
    eager, static = Dygraph(cnn(), adam, batches[0]), Static(cnn(), adam, batches[0])
    assert_same_bits(eager.train(batches), static.train(batches))
    assert_same_bits(eager.weights(), static.weights())
    assert static.program.op_names().count("gradient") == 8
    assert static.program.op_names()[-1] == "update"


@pytest.mark.parametrize("in_branch", [False, True])
def test_shares_are_added_latest_use_first(in_branch):
    def formula(x):
        def first_two():
            return x * 1e-8 + x * 1.0

        return (engine.cond(x > 0, first_two, lambda: x) if in_branch else first_two()) + x * -1.0

    # Earliest first, or with the branch's shares summed apart, 1e-8 would be lost in 1.
    assert (np.float32(1e-8) + np.float32(1)) - np.float32(1) == 0
    assert gradient_in_both_modes(formula, np.float32(2)) == np.float32(1e-8)


def test_ten_thousand_ops():
    def formula(x):
        for _ in range(5000):
            x = -x + 1.0
        return x

    assert gradient_in_both_modes(formula, np.float32(2)) == 1


@pytest.mark.parametrize(("x", "slope"), [(-3, -6), (0.5, 5), (1.5, 1), (7, None)])
def test_gradients_pass_through_nested_choices(x, slope):
    def formula(x):
        def positive():
            return engine.case([(x < 1, lambda: x * 5), (x < 2, lambda: x)], lambda: x.detach() * 2)

        return engine.cond(x < 0, lambda: x * x, positive)

    assert gradient_in_both_modes(formula, np.float32(x)) == slope


def test_no_gradient_passes_a_choice_under_no_grad():
    def formula(x):
        with engine.no_grad():
            held = engine.cond(x > 0, lambda: x, lambda: np.float32([0]).reshape(()))
        return held * x

    assert gradient_in_both_modes(formula, np.float32(3)) == 3


def test_shapes_are_inferred_with_an_unknown_batch():
    with building(Program(), Program()):
        x = placeholder("x", (None, 1, 8, 8))
        assert cnn()(x).shape == (None, 4)
        assert x.reshape(-1, 16).transpose(0, 1).shape == (16, None)
        with pytest.raises(engine.ShapeError, match=r"float32\[\?, 1, 8, 8\]") as raised:
            x + placeholder("y", (3, 1, 8, 8))
    assert not any(len(word) > 6 and word.isdigit() for word in str(raised.value).replace(",", " ").split())


def test_dead_ops_do_not_run_and_values_are_freed():
    main = Program()
    with building(main, Program()):
        x = placeholder("x", (None,))
        x + placeholder("never fed", (None,))
        for _ in range(40):
            x = x + 1.0
    ones = np.ones(100_000, np.float32)
    executor = Executor()
    executor.run(main, {"x": ones}, [x])
    tracemalloc.start()
    (result,) = executor.run(main, {"x": ones}, [x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result[0] == 41
    assert peak < 3 * ones.nbytes


def test_a_program_that_grows_is_compiled_again():
    main, startup, executor = Program(), Program(), Executor()
    layer = engine.Linear(1, 1)
    with building(main, startup):
        loss = layer(np.ones((1, 1), np.float32)).sum()
    executor.run(startup)
    (before,) = executor.run(main, fetch=[layer.bias])
    with building(main, startup):
        sgd(layer.parameters()).minimize(loss)
    executor.scope["bias"] = before + 1
    executor.initialize(startup)
    assert executor.run(main, fetch=[layer.bias])[0] == before + 1 - np.float32(0.1)


def test_an_eval_clone_changes_nothing():
    batches = images(2)
    eager, static = Dygraph(cnn(), sgd, batches[0]), Static(cnn(), sgd, batches[0])
    eager.train(batches)
    static.train(batches)
    logits = static.executor.run(static.program.clone(training=False), {"x": batches[0][0]}, [static.logits])
    assert_same_bits(logits, [eager.model.eval()(batches[0][0]).data])
    assert_same_bits(static.weights(), eager.weights())


@pytest.mark.parametrize("losses_outside", [False, True])
def test_minimize_inside_branches(losses_outside):
    def make():
        engine.seed(0)
        body, head = engine.Linear(3, 3), engine.Linear(3, 1)
        parameters = body.parameters() + head.parameters()
        first, second = adam(parameters), sgd(parameters)

        def step(turn, x):
            hidden = functional.tanh(body(x))
            losses = [lambda: head(hidden).mean(), lambda: (hidden * hidden).mean()]
            if losses_outside:
                losses = [lambda value=value: value for value in [loss() for loss in losses]]

            def train(optimizer, loss):
                optimizer.minimize(loss)
                return loss

            return engine.cond(turn % 2 == 0, lambda: train(first, losses[0]()), lambda: train(second, losses[1]()))

        return step, parameters, first, second

    step, parameters, _, _ = make()
    expected = [step(Tensor(turn), normal(2, 3, seed=turn)).data for turn in range(5)]
    step, variables, first, second = make()
    main, startup, executor = Program(), Program(), Executor()
    with building(main, startup):
        loss = step(placeholder("id", (), "int64"), placeholder("x", (None, 3)))
    executor.run(startup)
    runs = [executor.run(main, {"id": turn, "x": normal(2, 3, seed=turn)}, [loss, *variables]) for turn in range(5)]
    assert_same_bits([run[0] for run in runs], expected)
    assert_same_bits(runs[-1][1:], [parameter.data for parameter in parameters])
    assert [state["step"] for state in first.state(executor.scope).values()] == [3, 3, 3, 3]
    assert [state["step"] for state in second.state(executor.scope).values()] == [2, 2, 0, 0]


def test_a_parameter_of_the_branch_not_taken_is_left_alone():
    left, right = engine.Parameter([1.0]), engine.Parameter([1.0])
    optimizer = engine.Optimizer("adamw", [left, right], lr=0.1, weight_decay=0.5)
    main, startup, executor = Program(), Program(), Executor()
    with building(main, startup):
        loss = engine.cond(placeholder("flag", (), "bool"), lambda: left * 2, lambda: right * 3)
        gradients = optimizer.minimize(loss)
    executor.run(startup)
    fetched = executor.run(main, {"flag": True}, [gradients[left], gradients[right], left, right])
    assert fetched[:2] == [2, None]
    assert fetched[2] < 1 == fetched[3]


def test_a_second_backward_pass_sees_the_weights_of_the_forward_pass():
    def step(weight):
        square = weight * weight
        sgd([weight]).minimize(square, keep_graph=True)
        sgd([weight]).minimize(square * 2)
        return weight

    main, startup, executor = Program(), Program(), Executor()
    with building(main, startup):
        weight = step(engine.Parameter(1.0))
    executor.run(startup)
    assert executor.run(main, fetch=[weight])[0] == step(engine.Parameter(1.0)).item() == pytest.approx(0.4)


def test_places_that_update_differently_are_refused():
    weight, main, startup = engine.Parameter(1.0), Program(), Program()
    with building(main, startup):
        engine.cond(placeholder("flag", (), "bool"), lambda: sgd([weight]).minimize(weight * 2))
    executor = Executor(["cpu", "cpu:1"])
    executor.run(startup)
    with pytest.raises(InputError, match="update differently"):
        executor.run_parallel(main, [{"flag": True}, {"flag": False}])


def test_any_text_can_name_a_variable():
    name = "'] = 0\nraise SystemExit #\\"
    weight, main, startup, executor = engine.Parameter(2.0, name=name), Program(), Program(), Executor()
    with building(main, startup):
        product = placeholder(name + "x", ()) * weight
    executor.run(startup)
    assert executor.run(main, {name + "x": 3.0}, [product, name]) == [6, 2]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"label": None}, "'label' must be fed"),
        ({"lable": np.zeros(6, np.int64)}, "did you mean 'label'"),
        ({"x": normal(6, 1, 8, 7)}, r"is float32\[\?, 1, 8, 8\], but was fed float32\[6, 1, 8, 7\]"),
        ({"x": np.zeros((6, 1, 8, 8))}, "fed float64"),
        ({"label": np.zeros(1, np.int64)}, "cross_entropy"),
        ({"label": np.full(6, -1)}, "index -1 is outside"),
    ],
)
def test_bad_feeds_are_named(feed, message):
    ((x, label),) = images(1)
    trainer = Static(cnn(), sgd, (x, label))
    trainer.executor.run(trainer.program, {"x": x, "label": label})
    feed = {name: value for name, value in ({"x": x, "label": label} | feed).items() if value is not None}
    with pytest.raises((InputError, engine.ShapeError), match=message):
        trainer.executor.run(trainer.program, feed)


def test_misuse_of_a_program_is_named():
    main, inside = Program(), []
    with building(main, Program()):
        x = placeholder("x", ())
        loss = x * engine.Parameter(1.0)
        with pytest.raises(engine.ConversionError, match=r"test_static.py, line \d+: .*\n +if x > 0:"):
            if x > 0:
                pass
        with pytest.raises(InputError, match="same shape"):
            engine.cond(x > 0, lambda: x, lambda: x.reshape(1))
        engine.cond(x > 0, lambda: inside.append(x + 1))
        with pytest.raises(InputError, match="inside a branch"):
            inside[0] + 1
    with pytest.raises(InputError, match="run the startup program first"):
        Executor().run(main, {"x": 1.0}, [loss])
    with pytest.raises(InputError, match="belongs to a program"):
        x + 1
    with building(Program(), Program()), pytest.raises(InputError, match="another program"):
        x + 1


def test_squeezing_an_axis_of_unknown_size_is_refused():
    with engine.building(engine.Program(), engine.Program()), pytest.raises(engine.ShapeError, match="rank depends"):
        functional.squeeze(engine.placeholder("x", (None, 3)))
