"""The referee on recordings that are built by hand, with no case and no adapter."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

from harness.graph import (
    Feed,
    Group,
    Node,
    Opaque,
    Optimizer,
    Precision,
    Record,
    RecordedStep,
    Recording,
    Tensors,
    Trace,
    Update,
)
from harness.ops import OPS, RULES, Op, Spec
from harness.ops.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from harness.referee import audit

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.normal(size=(2, 8, 8)).astype(np.float32)


def step_of(graph, inputs, values, gradients, weights=None, weight_gradients=None, **more):
    weights = weights or {}
    return RecordedStep(
        **{"index": 0, "after": weights} | more,
        graph=graph,
        tensors=Tensors.of(graph, inputs | weights | values),
        loss=graph[-1].name,
        needs_gradient=frozenset([*inputs, *weights]),
        feeds=[Feed(inputs)],
        record=Record([Trace(values, gradients)], weight_gradients or {}),
        before=weights,
    )


def training(steps=3, forward=1, backward=1, rate=0.1):
    """loss = sum(tanh(x @ weight.T)) under SGD, in NumPy."""
    graph = (
        Node("fc", OPS["linear"](out_features=8, bias=False), ("x",), "fc", {"weight": "fc.weight"}),
        Node("act", OPS["tanh"](), ("fc",), "act"),
        Node("loss", OPS["sum"](), ("act",), "loss"),
    )
    rule = RULES["sgd"](lr=0.1)
    update, weight = Update(Optimizer(rule, (Group(rule, ("fc.weight",)),))), WEIGHT / 8
    for index in range(steps):
        fc = X @ weight.T * np.float32(forward)
        act = np.tanh(fc)
        to_fc = (1 - act * act) * np.float32(backward)
        after = weight - np.float32(rate) * (to_fc.T @ X)
        values, gradients = {"fc": fc, "act": act, "loss": act.sum()}, {"act": np.ones_like(act), "fc": to_fc}
        weights = {"fc.weight": weight}, {"fc.weight": to_fc.T @ X}
        yield step_of(
            graph, {"x": X}, values, gradients, *weights, index=index, after={"fc.weight": after}, update=update
        )
        weight = after


def found(*steps):
    return [(each.node, each.phase, each.cause) for each in audit(Recording(steps)).findings]


def test_a_right_training_has_no_finding_and_every_value_is_judged():
    result = audit(Recording(training()))
    assert result.findings == []
    assert {phase: (count.judged, count.not_judged) for phase, count in result.counts.by_phase().items()} == {
        "forward": (3 * 129, {}),
        "backward": (3 * 192, {}),
        "update": (3 * 64, {}),
    }


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ({"forward": 1.001}, ("fc", "forward", "the result is scaled by 1.001")),
        ({"backward": 0.5}, ("act", "backward", "the result is scaled by 0.5")),
        ({"rate": 0.2}, ("fc", "update", "behaves as lr = 0.2; the case says 0.1")),
    ],
)
def test_a_fault_is_placed_and_named(fault, finding):
    assert found(*training(**fault)) == [finding]


def test_a_stream_of_unknown_length_is_not_kept():
    seen = []

    def stream():
        for step in training(100):
            seen.append(weakref.ref(step))
            yield step
        gc.collect()
        assert sum(each() is not None for each in seen) <= 1

    heat = audit(Recording(stream())).heat.finished()["forward"]
    assert (heat.steps_per_column, len(heat.ratios[0])) == (4, 25)


class Halves(Op):
    """Two outputs: the left half, and twice the right one."""

    name = "halves"

    def infer(self, x):
        return (Spec((x.shape[0], x.shape[1] // 2), x.dtype),) * 2

    def forward(self, call, x):
        return x[:, :4], x[:, 4:] * 2

    def backward(self, call, grads, x):
        left, right = (x.xp.zeros((8, 4)) if grad is None else grad for grad in grads)
        return {"x": x.xp.concatenate([left, right * 2], axis=1)}


@pytest.mark.parametrize("is_shown", [True, False])
@pytest.mark.parametrize(("forward", "backward"), [(2, 2), (6, 2), (2, 1)])
def test_each_output_of_a_node_is_judged_and_passes_its_gradient_back(is_shown, forward, backward):
    graph = (
        Node("left", Halves(), ("x",), "left", further_outputs=("right",)),
        Node("loss", OPS["sum"](), ("right",), "loss"),
    )
    values = {"left": X[:, :4], "right": X[:, 4:] * forward} if is_shown else {}
    gradient = np.hstack([np.zeros((8, 4)), np.full((8, 4), backward)]).astype(np.float32)
    step = step_of(graph, {"x": X}, values | {"loss": (X[:, 4:] * forward).sum()}, {"x": gradient})
    due = ["right" if is_shown else "loss"] * (forward != 2) + ["x.grad"] * (backward != 2)
    assert [finding.tensor for finding in audit(Recording([step])).findings] == due


@pytest.mark.parametrize(("later", "first_cause"), [(2, None), (3, "the result is scaled by 2")])
def test_a_cause_whose_number_varies_keeps_the_first(later, first_cause):
    graph = (Node("neg", OPS["neg"](), ("x",), "neg"), Node("loss", OPS["sum"](), ("neg",), "loss"))
    steps = [
        step_of(graph, {"x": X}, {"neg": -X * factor, "loss": (-X * factor).sum()}, {}, index=index)
        for index, factor in enumerate([2, 2, later])
    ]
    assert [finding.first_cause for finding in audit(Recording(steps)).findings] == [first_cause]


@pytest.mark.parametrize(("factor", "findings"), [(1, []), (2, [("after", "forward", "the result is scaled by 2")])])
def test_an_opaque_node_is_counted_and_hides_no_fault_beside_it(factor, findings):
    graph = (
        Node("kernel", Opaque(), ("x",), "kernel"),
        Node("after", OPS["neg"](), ("kernel",), "after"),
        Node("loss", OPS["sum"](), ("after",), "loss"),
    )
    values = {"kernel": WEIGHT, "after": -WEIGHT * factor, "loss": (-WEIGHT * factor).sum()}
    step = step_of(graph, {"x": X}, values, {"kernel": -np.ones_like(X), "x": WEIGHT})
    assert found(step) == findings
    counts = audit(Recording([step])).counts.by_phase()
    assert [counts[phase].not_judged for phase in ("forward", "backward")] == [{"opaque": 64}] * 2


@pytest.mark.parametrize("storage", [BFLOAT16, FLOAT16])
@pytest.mark.parametrize(("factor", "passes"), [(1, True), (1.001, False)])
def test_a_result_in_half_precision_is_the_rounding_of_a_float32_one(storage, factor, passes):
    x = X.astype(getattr(ml_dtypes, storage.name, np.float16))
    graph = (Node("y", OPS["sin"](), ("x",), "y", precision=Precision(storage, FLOAT32)),)
    y = (np.sin(x.astype(np.float32)) * np.float32(factor)).astype(x.dtype)
    assert (found(step_of(graph, {"x": x}, {"y": y}, {})) == []) == passes


@pytest.mark.parametrize(("compute", "passes"), [(FLOAT32, True), (FLOAT64, False)])
def test_a_node_is_held_to_its_own_arithmetic(compute, passes):
    graph = (Node("y", OPS["exp"](), ("x",), "y", precision=Precision(FLOAT64, compute)),)
    step = step_of(graph, {"x": X.astype(np.float64)}, {"y": np.exp(X).astype(np.float64)}, {})
    assert (found(step) == []) == passes


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT16, FLOAT32, FLOAT64])
def test_the_table_of_dtypes_agrees_with_numpy(dtype):
    facts = ml_dtypes.finfo(dtype.name)
    assert (dtype.unit, dtype.smallest, dtype.largest) == (float(facts.eps) / 2, float(facts.tiny), float(facts.max))
