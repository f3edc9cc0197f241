"""Optimizer rules, schedules and clips: on their own, on bounded arrays, and against both references."""

import contextlib
import functools
import importlib
import itertools
import math
import random

import numpy as np
import pytest
from pydantic import ValidationError

from harness.errors import UnsupportedError
from harness.ops import CLIPS, RULES, SCHEDULES, SparseRows
from harness.ops.dtypes import FLOATS
from harness.ops.sparse import dense
from harness.referee.bounded import Arithmetic
from parity_adapters.paddle.optimizers import STATE_NAMES, group_options

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
STEPS = 9
# Where Paddle's maths is another. cases/known_differences records each.
PADDLE_VARIANTS = {
    "adamax": ["epsilon_on_decayed_peak"],
    "rmsprop": ["epsilon_inside_root", "momentum_holds_rate"],
}


@functools.cache
def proposed(definition, count=12):
    rng = random.Random(definition.name)
    return [definition(**definition.propose(rng)) for _ in range(count)]


def drawn(seed):
    """Numbers that float32 holds exactly, over several magnitudes, with a zero among them."""
    values = np.random.default_rng(seed).standard_normal((4, 6)) * np.logspace(-5, 1, 6)
    values[seed % 4, 0] = 0
    return values.astype(np.float32).astype(np.float64)


def rate_at(rule, step):
    return rule.lr if step < 5 else rule.lr / 4


def under(definition, keys):
    for entry in definition.variants():
        if entry.key in keys:
            definition = definition.varied(entry)
    return definition


def trajectory(rule, dtype="float64"):
    """The parameter and the state before the first update, and after each."""
    parameter = drawn(0).astype(dtype)
    state = {name: np.full_like(parameter, fill) for name, fill in rule.initial_state().items()}
    history = [(parameter, state)]
    for step in range(1, STEPS + 1):
        grad = drawn(step).astype(dtype)
        for array in (parameter, grad, *state.values()):
            array.flags.writeable = False
        change, state = rule.update(parameter, grad, state, step, rate_at(rule, step))
        parameter = parameter - change
        history.append((parameter, state))
    return history


def on_bounded(definition, xp):
    def lift(value):
        if isinstance(value, tuple):
            return tuple(map(lift, value))
        return xp.constant(value) if isinstance(value, float) else value

    return definition.model_copy(update={name: lift(value) for name, value in definition.arguments.items()})


def assert_within_bound(rule, history):
    """Each float32 update, recomputed from the parameter and the state before it."""
    xp, state = Arithmetic(FLOATS["float32"]), {}
    for step, ((before, recorded), (after, new)) in enumerate(itertools.pairwise(history), 1):
        # A state that the framework does not show is carried along with its bound.
        start = {name: xp.exact(np.full(before.shape, fill)) for name, fill in rule.initial_state().items()}
        state = start | state | {name: xp.exact(array) for name, array in recorded.items()}
        rate = xp.constant(rate_at(rule, step))
        with np.errstate(all="ignore"):
            change, state = on_bounded(rule, xp).update(xp.exact(before), xp.exact(drawn(step)), state, step, rate)
        allowed = change.bound() + rule.roundings * xp.unit * np.maximum(abs(before), abs(after))
        assert np.all(abs(before - change.value - after) <= 4 * allowed), (rule, step)
        for name, array in new.items():
            assert np.all(abs(array - state[name].value) <= 4 * state[name].bound()), (rule, step, name)


class Torch:
    # NAdam keeps its product of momenta in the default dtype, which is float32 here.
    rtol = 1e-7

    def __init__(self):
        self.module = pytest.importorskip("torch")
        self.variants = {}

    def parameter(self, array):
        return self.module.tensor(array, requires_grad=True)

    def state(self, optimizer, rule, parameter):
        held = optimizer.state[parameter]
        return {name: held[name].numpy().copy() for name in rule.initial_state()}

    def set_rate(self, optimizer, rate):
        optimizer.param_groups[0]["lr"] = rate

    def rates(self, source, base):
        optimizer = self.module.optim.SGD([self.parameter([0.0])], lr=base)
        schedule = evaluate(self, source, optimizer=optimizer)
        while True:
            yield optimizer.param_groups[0]["lr"]
            optimizer.step()
            schedule.step()


class Paddle:
    # Paddle keeps the rate and most hyperparameters in float32, even in a float64 run.
    rtol = 1e-4

    def __init__(self):
        self.module = pytest.importorskip("paddle")
        self.variants = PADDLE_VARIANTS

    def parameter(self, array):
        parameter = self.module.create_parameter(array.shape, array.dtype.name)
        parameter.set_value(array)
        return parameter

    def state(self, optimizer, rule, parameter):
        names = {ours: theirs for ours, theirs in STATE_NAMES[rule.name].items() if ours in rule.initial_state()}
        return {ours: optimizer._get_accumulator(theirs, parameter).numpy().copy() for ours, theirs in names.items()}

    def set_rate(self, optimizer, rate):
        optimizer.set_lr(rate)

    def rates(self, source, base):
        schedule = evaluate(self, source, lr=base)
        while True:
            yield schedule()
            schedule.step()


@pytest.fixture(params=[Torch, Paddle], ids=["torch", "paddle"])
def framework(request):
    framework = request.param()
    framework.rows = importlib.import_module(f"parity_adapters.{framework.module.__name__}.optimizers")
    return framework


def evaluate(framework, source, **values):
    names = {name: name for name in values}
    return eval(source.format(**names), {framework.module.__name__: framework.module, **values})


def give_gradient(framework, parameter, array):
    parameter.grad = None
    (parameter * framework.parameter(array).detach()).sum().backward()


def expressible(definitions, spell):
    sources = []
    for definition in definitions:
        with contextlib.suppress(UnsupportedError):
            sources.append((definition, spell(definition)))
    assert len(sources) > len(definitions) / 2
    return sources


def framework_trajectory(framework, rule, source, dtype):
    parameter = framework.parameter(drawn(0).astype(dtype))
    optimizer = evaluate(framework, source, parameters=[parameter], lr=rule.lr)
    history = [(drawn(0), {})]
    for step in range(1, STEPS + 1):
        give_gradient(framework, parameter, drawn(step).astype(dtype))
        framework.set_rate(optimizer, rate_at(rule, step))
        optimizer.step()
        history.append((parameter.detach().numpy().copy(), framework.state(optimizer, rule, parameter)))
    return history


@pytest.mark.parametrize("name", sorted(RULES))
def test_a_rule_keeps_float32_and_rounds_within_its_bound(name):
    for rule in proposed(RULES[name]):
        history = trajectory(rule, "float32")
        parameter, state = history[-1]
        assert {array.dtype.name for array in (parameter, *state.values())} == {"float32"}
        assert state.keys() == rule.initial_state().keys()
        assert_within_bound(rule, history)


@pytest.mark.parametrize("name", sorted(RULES))
def test_a_rule_matches_the_framework_in_float64(framework, name):
    for rule, source in expressible(proposed(RULES[name]), framework.rows.optimizer_source):
        theirs = framework_trajectory(framework, rule, source, "float64")[-1][0] - drawn(0)
        ours = trajectory(under(rule, framework.variants.get(name, ())))[-1][0] - drawn(0)
        np.testing.assert_allclose(theirs, ours, rtol=0, atol=framework.rtol * abs(ours).max(), err_msg=str(rule))


@pytest.mark.parametrize("name", sorted(RULES))
def test_the_framework_rounds_within_the_bound_of_a_rule(framework, name):
    for rule, source in expressible(proposed(RULES[name]), framework.rows.optimizer_source):
        history = framework_trajectory(framework, rule, source, "float32")
        assert_within_bound(under(rule, framework.variants.get(name, ())), history)


@pytest.mark.parametrize("name", sorted(RULES))
def test_a_row_wise_rule_leaves_rows_without_a_gradient_alone(name):
    for rule in proposed(RULES[name]):
        parameter, state = trajectory(rule)[-1]
        change, new = rule.update(parameter, np.zeros_like(parameter), state, STEPS + 1, rule.lr)
        is_still = not change.any() and all(np.array_equal(new[key], state[key]) for key in state)
        assert rule.is_row_wise == is_still, rule


def test_every_variant_of_a_rule_is_other_maths():
    shown = {}
    rules = [rule for definition in RULES.values() for rule in proposed(definition)]
    for rule in (*rules, RULES["adam"](maximize=True)):
        assert len({entry.key for entry in rule.variants()}) == len(rule.variants())
        for entry in rule.variants():
            if not shown.get(entry):
                varied = rule.varied(entry)
                assert_within_bound(varied, trajectory(varied, "float32"))
                shown[entry] = not np.allclose(trajectory(varied)[-1][0], trajectory(rule)[-1][0], 1e-9, 0)
    assert [entry.key for entry, differs in shown.items() if not differs] == []


@pytest.mark.parametrize(
    ("name", "arguments", "keys", "grad", "expected"),
    [
        ("adam", {"lr": 0.1}, [], 1.0, 0.9),
        ("adam", {"lr": 0.1}, ["step_count_ahead"], 1.0, 0.925587),
        ("rmsprop", {}, [], 1e-4, 0.9001),
        ("rmsprop", {}, ["epsilon_inside_root"], 1e-4, 0.99005),
        ("adamw", {"lr": 0.1, "weight_decay": 0.5}, [], 1.0, 0.85),
        ("sgd", {"lr": 0.1, "momentum": 0.9, "nesterov": True}, [], 1.0, 0.81),
    ],
)
def test_a_first_update_from_one(name, arguments, keys, grad, expected):
    rule = under(RULES[name](**arguments), keys)
    state = {key: np.full(1, fill) for key, fill in rule.initial_state().items()}
    change, _ = rule.update(np.ones(1), np.full(1, grad), state, 1, rule.lr)
    assert 1 - change[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("definition", "arguments"),
    [
        (RULES["sgd"], {"nesterov": True}),
        (RULES["sgd"], {"nesterov": True, "momentum": 0.9, "dampening": 0.1}),
        (RULES["adam"], {"betas": [0.9, 1.0]}),
        (RULES["adam"], {"momentum": 0.9}),
        (SCHEDULES["step"], {"step_size": 0}),
        (SCHEDULES["one_cycle"], {"total_steps": 2}),
        (SCHEDULES["one_cycle"], {"total_steps": 10, "cycle_momentum": True}),
        (CLIPS["norm"], {"max_norm": 1, "norm_type": math.nan}),
    ],
)
def test_bad_arguments_are_refused(definition, arguments):
    with pytest.raises(ValidationError):
        definition(**arguments)


def test_a_paddle_group_holds_what_differs_and_a_multiple_of_the_rate():
    adam = RULES["adam"]
    options = group_options(adam(lr=0.1, weight_decay=0.1), adam(lr=0.05, betas=(0.5, 0.999)))
    assert options == {"learning_rate": 0.5, "weight_decay": 0.0, "beta1": 0.5}
    for usual, own in [
        (adam(), adam(amsgrad=True)),
        (adam(lr=0), adam()),
        (RULES["sgd"](), RULES["sgd"](momentum=0.9)),
    ]:
        with pytest.raises(UnsupportedError):
            group_options(usual, own)
    with pytest.raises(UnsupportedError, match="eta_min"):
        group_options(adam(lr=0.1), adam(lr=0.05), SCHEDULES["cosine_annealing"](T_max=4, eta_min=0.01))


@pytest.mark.parametrize("name", sorted(SCHEDULES))
def test_a_schedule_matches_the_framework(framework, name):
    for schedule, source in expressible(proposed(SCHEDULES[name]), framework.rows.schedule_source):
        ours = [schedule.rate(0.1, updates) for updates in range(getattr(schedule, "total_steps", 20))]
        theirs = [rate for _, rate in zip(ours, framework.rates(source, 0.1), strict=False)]
        np.testing.assert_allclose(theirs, ours, rtol=1e-12, atol=1e-16, err_msg=str(schedule))


@pytest.mark.parametrize("name", sorted(CLIPS))
def test_the_framework_clips_within_the_bound(framework, name):
    xp = Arithmetic(FLOATS["float32"])
    for clip, source in expressible(proposed(CLIPS[name]), framework.rows.clip_source):
        grads = [(drawn(seed) / 8).astype(np.float32) for seed in (1, 2)]
        parameters = [framework.parameter(np.zeros_like(grad)) for grad in grads]
        for parameter, grad in zip(parameters, grads, strict=True):
            give_gradient(framework, parameter, grad)
        evaluate(framework, source, parameters=parameters)
        bounded = on_bounded(clip, xp).apply([xp.exact(grad) for grad in grads])
        for parameter, ours, expected in zip(parameters, clip.apply(grads), bounded, strict=True):
            assert ours.dtype == np.float32
            for got in (ours, parameter.grad.numpy()):
                assert np.all(abs(got - expected.value) <= 4 * expected.bound()), clip


@pytest.mark.parametrize("name", sorted(CLIPS))
def test_a_sparse_gradient_is_clipped_as_its_table_would_be(name):
    sparse = SparseRows(np.array([2, 0, 2, 2]), drawn(1), 5)
    for clip in proposed(CLIPS[name]):
        clipped, other = clip.apply([sparse, drawn(2)])
        expected = clip.apply([sparse.dense(), drawn(2)])
        assert isinstance(clipped, SparseRows)
        np.testing.assert_allclose(dense(clipped), expected[0], rtol=1e-12)
        np.testing.assert_allclose(other, expected[1], rtol=1e-12)
