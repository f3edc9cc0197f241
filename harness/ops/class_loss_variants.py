"""What implementations of the losses over classes compute instead."""

import numpy as np

from .arrays import Array, namespace
from .class_losses import ClassLoss, CrossEntropy, as_rows, from_rows, is_soft
from .definition import variant
from .op import Call, Gradients


# The first variant that fits is named, so those met in a framework come before the likely slips.
@variant("empty_mean_is_zero", "the mean is 0, not NaN, when every position is ignored")
class _EmptyMeanIsZero(ClassLoss):
    def divisor(self, log_p: Array, target: Array) -> Array:
        return super().divisor(log_p, target) or 1


@variant("mean_counts_ignored", "the mean divides by the number of all positions, ignored ones included")
class _MeanCountsIgnored(ClassLoss):
    def count(self, log_p: Array, target: Array) -> Array:
        return len(target) if self.weight is None else super().count(log_p, target)


@variant("stops_at_minus_64", "a logit more than 64 below the largest is raised to 64 below it")
class _StopsAtMinus64(CrossEntropy):
    def shifted(self, rows: Array) -> Array:
        return namespace(rows).maximum(super().shifted(rows), -64.0)


@variant("target_assumed_normalized", "the gradient assumes that each target sums to 1")
class _TargetAssumedNormalized(CrossEntropy):
    def total_share(self, shares: Array) -> Array:
        return 1


@variant("position_weighted", "class weights scale a position's whole loss, by their mean under the target")
class _PositionWeighted(CrossEntropy):
    def weighted(self, shares: Array) -> Array:
        return shares

    def position_weights(self, log_p: Array, target: Array) -> Array:
        return super().weighted(self.distribution(log_p, target)).sum(axis=1)

    def losses(self, log_p: Array, target: Array) -> Array:
        if self.weight is None or not (is_soft(target) or self.label_smoothing):
            return super().losses(log_p, target)
        return super().losses(log_p, target) * self.position_weights(log_p, target)

    def count(self, log_p: Array, target: Array) -> Array:
        if self.weight is None or not (is_soft(target) or self.label_smoothing):
            return super().count(log_p, target)
        return self.position_weights(log_p, target).sum()

    def row_scales(self, call: Call, grad: Array) -> Array:
        scales = super().row_scales(call, grad)
        return scales if self.weight is None else scales * self.position_weights(*call.saved[:2])[:, None]

    def target_gradient(self, call: Call, grad: Array) -> Array:
        """It flows through the positions' weights alone."""
        log_p, target, _ = call.saved
        if self.weight is None:
            return super().target_gradient(call, grad)
        losses = super().losses(log_p, target) - (call.output if self.reduction == "mean" else 0)
        return super().weighted(losses[:, None] * super().row_scales(call, grad)) * self.kept_share()


@variant(
    "smoothing_defeats_ignore_index",
    "with label smoothing, no label is ignored, and the mean is divided by the number of classes too",
)
class _SmoothingDefeatsIgnoreIndex(CrossEntropy):
    @property
    def is_defeated(self) -> bool:
        return bool(self.label_smoothing) and self.ignore_index >= 0

    def is_counted(self, labels: Array) -> Array:
        return labels >= 0 if self.is_defeated else super().is_counted(labels)

    def divisor(self, log_p: Array, target: Array) -> Array:
        return super().divisor(log_p, target) * (log_p.shape[1] if self.is_defeated else 1)


@variant("mean_ignores_weights", "the mean divides by the number of positions, not by their total weight")
class _MeanIgnoresWeights(ClassLoss):
    def count(self, log_p: Array, target: Array) -> Array:
        return len(target) if is_soft(target) else int(self.is_counted(target).sum())


@variant("class_weights_dropped", "the class weights are not applied")
class _ClassWeightsDropped(ClassLoss):
    def weighted(self, shares: Array) -> Array:
        return shares

    def label_weights(self, log_p: Array, labels: Array) -> Array:
        return namespace(log_p).ones((), dtype=log_p.dtype) * self.is_counted(labels)


@variant("softmax_twice", "softmax is applied to the scores before the loss, which applies it again")
class _SoftmaxTwice(CrossEntropy):
    def forward(self, call: Call, x: Array, target: Array) -> Array:
        return super().forward(call, from_rows(self.softmax(x), x.shape), target)

    def softmax(self, x: Array) -> Array:
        return namespace(x).exp(self.log_probabilities(as_rows(x)))

    def backward(self, call: Call, grad: Array, x: Array, target: Array) -> Gradients:
        gradients = super().backward(call, grad, x, target)
        p, inner = self.softmax(x), as_rows(gradients["x"])
        return gradients | {"x": from_rows(p * (inner - (inner * p).sum(axis=1, keepdims=True)), x.shape)}


@variant("smoothing_over_other_classes", "label smoothing is spread over the C - 1 other classes, not all C")
class _SmoothingOverOthers(CrossEntropy):
    def smoothed(self, wanted: Array) -> Array:
        each = self.label_smoothing / max(wanted.shape[1] - 1, 1)
        return (1 - self.label_smoothing) * wanted + each * (1 - wanted)


@variant("labels_smoothed_in_float32", "labels are smoothed in float32")
class _SmoothedInFloat32(CrossEntropy):
    def kept_share(self) -> float:
        return float(1 - np.float32(float(self.label_smoothing)))

    def distribution(self, log_p: Array, target: Array) -> Array:
        if not self.label_smoothing:
            return super().distribution(log_p, target)
        smoothing = np.float32(float(self.label_smoothing))
        low = smoothing / np.float32(log_p.shape[1])
        if is_soft(target):
            return target * self.kept_share() + float(low)
        hot = self.one_hot(log_p, target)
        return hot * float(1 - smoothing + low) + (1 - hot) * float(low)
