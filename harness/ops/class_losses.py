"""Losses over classes. The classes lie along axis 1, or along axis 0 of a vector."""

import random

import numpy as np

from .arrays import Array, namespace
from .definition import Fraction, Integer
from .loss import Loss, Weights, propose_weights, weight_vector
from .op import Call, Gradients, register, require_float
from .specs import Draw, IndexRange, Proposal, Shape, Spec, require


def _classes(shape: Shape) -> int:
    return shape[1] if len(shape) > 1 else shape[0]


def _positions(shape: Shape) -> Shape:
    return (shape[0], *shape[2:]) if len(shape) > 1 else ()


def as_rows(x: Array) -> Array:
    """One row of classes for each position."""
    return (namespace(x).moveaxis(x, 1, -1) if x.ndim > 2 else x).reshape(-1, _classes(x.shape))


def from_rows(rows: Array, shape: Shape) -> Array:
    rows = rows.reshape(*_positions(shape), -1)
    return namespace(rows).moveaxis(rows, -1, 1) if len(shape) > 2 else rows


def is_soft(target: Array) -> bool:
    return bool(target.dtype.kind == "f")


class ClassLoss(Loss):
    """A position's loss is -sum(share * log p) over the classes. A label gives its class the whole share."""

    weight: Weights | None = None
    ignore_index: Integer = -100

    def infer(self, x: Spec, target: Spec) -> Spec:
        require_float(x)
        require(x.shape, "needs an axis of classes, but was given a scalar")
        classes = _classes(x.shape)
        count = classes if self.weight is None else len(self.weight)
        require(count == classes, f"has {count} weights for {classes} classes")
        self.check_target(x, target)
        return self.reduced_spec(_positions(x.shape), x.dtype)

    def check_target(self, x: Spec, target: Spec) -> None:
        labels = Spec(_positions(x.shape), "int64")
        require(target == labels, f"needs labels {labels} for the scores {x}, but was given {target}")

    def index_ranges(self, x: Spec, target: Spec) -> dict[str, IndexRange]:
        return {} if target.is_float else {"target": IndexRange(_classes(x.shape), self.ignore_index)}

    def log_probabilities(self, rows: Array) -> Array:
        return rows

    def rows_gradient(self, log_p: Array, shares: Array) -> Array:
        return -shares

    def is_counted(self, labels: Array) -> Array:
        return labels != self.ignore_index

    def weighted(self, shares: Array) -> Array:
        return shares if self.weight is None else shares * weight_vector(self.weight, shares)

    def one_hot(self, log_p: Array, labels: Array) -> Array:
        xp = namespace(log_p)
        hot, columns = xp.zeros(log_p.shape, dtype=log_p.dtype), labels % log_p.shape[1]
        # An ignored label may be no class at all.
        hot[xp.arange(len(labels)), columns] = columns == labels
        return hot

    def shares(self, log_p: Array, target: Array) -> Array:
        """The weight of each class at each position."""
        return self.weighted(self.one_hot(log_p, target))

    def label_weights(self, log_p: Array, labels: Array) -> Array:
        """The weight of each position, which is 0 where it is ignored."""
        xp, counted = namespace(log_p), self.is_counted(labels)
        if self.weight is None:
            return xp.ones((), dtype=log_p.dtype) * counted
        return weight_vector(self.weight, log_p)[labels * counted] * counted

    def losses(self, log_p: Array, target: Array) -> Array:
        # Picking, unlike multiplying by zero, leaves out a class whose log-probability is -inf.
        xp, counted = namespace(log_p), self.is_counted(target)
        picked = xp.where(counted, log_p[xp.arange(len(target)), target * counted], 0.0)
        return -picked if self.weight is None else -picked * self.label_weights(log_p, target)

    def count(self, log_p: Array, target: Array) -> Array:
        """The total weight of the positions."""
        return len(target) if is_soft(target) else self.label_weights(log_p, target).sum()

    def divisor(self, log_p: Array, target: Array) -> Array:
        return self.count(log_p, target)

    def forward(self, call: Call, x: Array, target: Array) -> Array:
        log_p = self.log_probabilities(as_rows(x))
        target = as_rows(target) if is_soft(target) else target.reshape(-1)
        count = self.divisor(log_p, target) if self.reduction == "mean" else 1
        call.saved = log_p, target, count
        losses = self.losses(log_p, target).reshape(_positions(x.shape))
        with np.errstate(invalid="ignore", divide="ignore"):  # The mean of no positions is NaN.
            return self.reduced(losses, count)

    def row_scales(self, call: Call, grad: Array) -> Array:
        """The gradient of each position's loss, as a column."""
        log_p, target, count = call.saved
        with np.errstate(invalid="ignore", divide="ignore"):
            scales = self.unreduced(grad, count)
        scales = scales.reshape(-1, 1)
        if is_soft(target):
            return scales
        return namespace(log_p).where(self.is_counted(target)[:, None], scales, 0.0)

    def backward(self, call: Call, grad: Array, x: Array, target: Array) -> Gradients:
        log_p, target, _ = call.saved
        rows = self.rows_gradient(log_p, self.shares(log_p, target)) * self.row_scales(call, grad)
        return {"x": from_rows(rows, x.shape)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        classes = _classes(shape)
        ignored = rng.choice([-100, -100, -1, rng.randrange(classes)])
        arguments = cls.propose_reduction(rng) | propose_weights(rng, "weight", classes)
        indices = IndexRange(classes, ignored if rng.random() < 0.5 else None)
        labels = Draw(_positions(shape), "int64", indices=indices)
        return Proposal(arguments | {"ignore_index": ignored}, (labels,))


@register
class NllLoss(ClassLoss):
    """loss = -weight[target] * x[target] at each position, and 0 where target is `ignore_index`.

    The mean divides by the sum of weight[target] over the positions that are not ignored.
    """

    name = "nll_loss"

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal = super().propose(rng, shape)
        if proposal is None or len(shape) <= 2 or proposal.arguments["reduction"] == "none":
            return proposal
        # To reduce with an ignored label, Paddle writes out of bounds. On a map that is far enough to end the process
        # in which the tests hold every proposal against it.
        return Proposal(
            proposal.arguments | {"ignore_index": -100},
            (Draw(_positions(shape), "int64", indices=IndexRange(shape[1])),),
        )


@register
class CrossEntropy(ClassLoss):
    """loss = -sum(weight * q * log_softmax(x)) over the C classes, with q = (1 - s) * t + s / C.

    s is `label_smoothing`. t is a float target of the shape of x, or an integer label made one-hot.
    A position whose label is `ignore_index` has loss 0. For labels, the mean divides by the sum of
    weight[label] over the other positions; for a float target, by the number of positions.
    """

    name = "cross_entropy"
    label_smoothing: Fraction = 0.0

    def check_target(self, x: Spec, target: Spec) -> None:
        if not target.is_float:
            super().check_target(x, target)
            return
        require(target == x, f"needs int64 labels, or probabilities {x}, but was given {target}")
        require(self.ignore_index < 0, "cannot ignore an index when the target holds probabilities")

    def shifted(self, rows: Array) -> Array:
        return rows - rows.max(axis=1, keepdims=True)

    def log_probabilities(self, rows: Array) -> Array:
        xp, shifted = namespace(rows), self.shifted(rows)
        return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))

    def total_share(self, shares: Array) -> Array:
        return shares.sum(axis=1, keepdims=True)

    def rows_gradient(self, log_p: Array, shares: Array) -> Array:
        return namespace(log_p).exp(log_p) * self.total_share(shares) - shares

    def kept_share(self) -> float:
        """The part of the target that smoothing leaves in place."""
        return 1 - self.label_smoothing

    def target_gradient(self, call: Call, grad: Array) -> Array:
        return self.weighted(call.saved[0]) * -self.kept_share() * self.row_scales(call, grad)

    def smoothed(self, wanted: Array) -> Array:
        return self.kept_share() * wanted + self.label_smoothing / wanted.shape[1]

    def distribution(self, log_p: Array, target: Array) -> Array:
        wanted = target if is_soft(target) else self.one_hot(log_p, target)
        return self.smoothed(wanted) if self.label_smoothing else wanted

    def shares(self, log_p: Array, target: Array) -> Array:
        return self.weighted(self.distribution(log_p, target))

    def losses(self, log_p: Array, target: Array) -> Array:
        if not is_soft(target) and not self.label_smoothing:
            return super().losses(log_p, target)
        losses = -(self.shares(log_p, target) * log_p).sum(axis=1)
        return losses if is_soft(target) else namespace(log_p).where(self.is_counted(target), losses, 0.0)

    def backward(self, call: Call, grad: Array, x: Array, target: Array) -> Gradients:
        gradients = super().backward(call, grad, x, target)
        if is_soft(target) and "target" in call.needs:
            gradients["target"] = from_rows(self.target_gradient(call, grad), x.shape)
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        proposal = super().propose(rng, shape)
        if proposal is None:
            return None
        arguments = proposal.arguments | {"label_smoothing": rng.choice([0.0, 0.0, 0.0, 0.1, 0.3])}
        if rng.random() < 0.25:
            return Proposal(arguments | {"ignore_index": -100}, (Draw(shape, domain="probabilities"),))
        return Proposal(arguments, proposal.others)
