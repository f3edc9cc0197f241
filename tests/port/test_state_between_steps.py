"""What a step leaves behind in a model: counters, attributes and overwritten weights."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("paddle")

import paddle
import torch
from paddle import nn as pnn
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness import assert_parity, check_parity
from support.port_models import normal

X = normal(6, 4)
BOTH = pytest.mark.parametrize("framework", [torch, paddle], ids=["torch", "paddle"])


def layer(framework, forward, **state):
    """A linear layer, followed by `forward(self, y)`."""

    class Stateful(framework.nn.Linear):
        def forward(self, x):
            return forward(self, super().forward(x))

    made = Stateful(4, 4)
    for name, value in state.items():
        setattr(made, name, value)
    return made


def counting(framework, by, kind):
    def forward(self, y):
        holder = self.box if kind == "object" else self
        y = y * (1 + (holder.count if kind in ("number", "object") else holder.count.item()))
        if kind == "rebound":
            holder.count = holder.count + by
        elif kind in ("number", "object"):
            holder.count += by
        else:
            holder.count[...] = holder.count + by
        return y

    made, zero = layer(framework, forward, box=SimpleNamespace(count=0)), framework.zeros([1], dtype=framework.int64)
    if kind in ("stored", "unstored", "rebound"):
        made.register_buffer("count", zero, kind == "stored")
    else:
        made.count = zero if kind == "tensor" else 0
    return made


@BOTH
@pytest.mark.parametrize("kind", ["stored", "unstored", "rebound", "tensor", "number", "object"])
def test_a_counter_goes_on_from_step_to_step(framework, kind):
    reference, right, wrong = counting(torch, 1, kind), counting(framework, 1, kind), counting(framework, 2, kind)
    assert_parity(reference, right, X, steps=3)
    (finding,) = check_parity(reference, wrong, X, steps=3).findings
    assert (finding.step, finding.phase) == ((0, "state") if kind == "stored" else (1, "forward"))
    assert [(bool(each.count), each.box.count) for each in (reference, right, wrong)] == [(False, 0)] * 3


def test_a_counter_may_be_of_another_kind_on_each_side():
    inner = counting(torch, 1, "stored")
    assert_parity(counting(torch, 1, "number"), counting(paddle, 1, "stored"), X, steps=3)
    assert_parity(inner, lambda x: inner(x), X, steps=3, copy_weights=False)


def test_a_counter_that_has_had_no_effect_yet_is_noted():
    (note,) = assert_parity(counting(torch, 1, "number"), counting(torch, 2, "number"), X).notes
    assert "count is 1 in the reference and 2 in the port" in note


@pytest.mark.parametrize("make", [lambda: np.ones(1), lambda: [1]], ids=["array", "list"])
def test_a_counter_inside_containers(make):
    def counter(by):
        def forward(self, y):
            self.stats["calls"][0] += by
            return y * float(self.stats["calls"][0] - by)

        return layer(torch, forward, stats={"calls": make()})

    reference = counter(1)
    assert_parity(reference, counter(1), X, steps=2)
    assert [each.step for each in check_parity(reference, counter(2), X, steps=2).findings] == [1]
    assert reference.stats["calls"][0] == 1


def remembering(framework, share):
    def forward(self, y):
        y = y if self.last is None else y + share * self.last[0]
        self.last = [y.detach()]
        return y

    return layer(framework, forward, last=None)


@BOTH
def test_a_hidden_state_in_an_attribute(framework):
    reference = remembering(torch, 0.5)
    assert_parity(reference, remembering(framework, 0.5), X, steps=3)
    assert [each.step for each in check_parity(reference, remembering(framework, 0.25), X, steps=3).findings] == [1]
    assert reference.last is None


def test_an_attribute_that_cannot_be_copied_is_kept(tmp_path):
    def forward(self, y):
        self.log, self.file = logging.getLogger("model"), file
        return y

    with (tmp_path / "log").open("w") as file:
        assert_parity(layer(torch, forward), layer(torch, forward), X, steps=2)
    assert logging.getLogger("model").parent is logging.root


def test_a_hidden_state_keeps_its_shadow():
    assert_parity(remembering(torch, 0.5), remembering(torch, 0.5).bfloat16(), X, steps=3)


class Averaging(nn.BatchNorm1d):
    """A cumulative average, with a count of its own."""

    def __init__(self, by):
        super().__init__(4)
        self.seen, self.by = 0, by

    def forward(self, x):
        self.seen += 1
        momentum = 1 / (1 + self.by * (self.seen - 1))
        return nn.functional.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, True, momentum)


def test_batch_norm_without_a_momentum():
    reference, batches = nn.BatchNorm1d(4, momentum=None), [(X,), (2 * X + 1,)]
    assert_parity(reference, Averaging(1), batches=batches)
    assert {each.step for each in check_parity(reference, Averaging(0), batches=batches).findings} == {1}
    reference(torch.tensor(X))
    assert_parity(reference, nn.BatchNorm1d(4, momentum=None), batches=batches)
    assert reference.num_batches_tracked == 1


def test_paddles_batch_norm_counts_no_batches():
    result = check_parity(nn.BatchNorm1d(4), pnn.BatchNorm1D(4), X, steps=2, strict=True)
    assert (result.status, result.notes) == ("known", [])


class Recomputed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def test_a_checkpoint_moves_running_statistics_twice():
    models = [kind(nn.BatchNorm1d(4), nn.Tanh()) for kind in (nn.Sequential, Recomputed)]
    assert {each.variant for each in check_parity(*models, X).findings} == {"repeated_layer"}
    assert_parity(*models, X, mode="eval")


def shrinking(framework, factor):
    def forward(self, y):
        if factor and framework is torch:
            self.bias.data.mul_(factor)
        elif factor:
            self.bias.set_value(self.bias.detach() * factor)
        return y

    return layer(framework, forward)


@BOTH
def test_a_trained_weight_that_the_forward_pass_overwrites(framework):
    reference = shrinking(torch, 0.5)
    before = reference.bias.detach().clone()
    assert_parity(reference, shrinking(framework, 0.5), X, steps=2)
    for models in [(reference, shrinking(framework, each)) for each in (0.25, None)] + [
        (shrinking(torch, None), shrinking(framework, 0.5))
    ]:
        assert [(each.phase, each.tensor) for each in check_parity(*models, X).findings] == [("state", "bias")]
    assert torch.equal(reference.bias, before)
