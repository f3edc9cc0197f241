"""What a norm has been seen, or is likely, to compute instead."""

import math

from .arrays import Array, namespace
from .definition import variant
from .layer_norm import LayerNorm
from .normalization import BatchNorm, GroupNorm, InstanceNorm, Norm, Standardized, TrackingNorm
from .op import Call, Gradients
from .specs import Shape


def _bessel(shape: Shape, axes: Shape) -> float:
    count = math.prod(shape[axis] for axis in axes)
    return count / max(count - 1, 1)


@variant("biased_running_variance", "running variance divides by n, not n-1")
class _BiasedRunningVariance(TrackingNorm):
    def tracked_variance(self, variance: Array, count: int) -> Array:
        return variance


@variant("inference_mode", "running statistics are used, and not updated, in train mode")
class _InferenceMode(TrackingNorm):
    def uses_running(self, call: Call) -> bool:
        return self.track_running_stats


@variant("untracked_gradient_in_eval", "in eval mode, the gradient takes the batch's mean as 0 and variance as 1")
class _UntrackedGradient(BatchNorm):
    def backward(
        self, call: Call, grad: Array, x: Array, weight: Array = None, bias: Array = None, **buffers: Array
    ) -> Gradients:
        if call.training or self.track_running_stats:
            return super().backward(call, grad, x, weight, bias)
        xp, tracking, fixed = (
            namespace(x),
            self.model_copy(update={"track_running_stats": True}),
            Call(False, call.needs),
        )
        ones = xp.ones(x.shape[1], dtype=x.dtype)
        tracking.forward(fixed, x, running_mean=xp.zeros_like(ones), running_var=ones)
        return tracking.backward(fixed, grad, x, weight, bias)


@variant("frozen_weight_skipped", "the input's gradient leaves out the weight when that is frozen")
class _FrozenWeightSkipped(LayerNorm):
    def backward(
        self, call: Call, grad: Array, x: Array, weight: Array = None, bias: Array = None, **buffers: Array
    ) -> Gradients:
        return super().backward(call, grad, x, weight if "weight" in call.needs else None, bias)


@variant("mean_detached_without_weight", "without a weight, no gradient flows through the mean")
class _MeanDetached(GroupNorm):
    def input_gradient(self, call: Call, grad: Array) -> Array:
        if self.affine:
            return super().input_gradient(call, grad)
        mean = grad.reshape(call.saved.values.shape).mean(axis=2, keepdims=True)
        restored = super().input_gradient(call, grad).reshape(call.saved.values.shape) + mean * call.saved.inverse
        return restored.reshape(grad.shape)


@variant("variance_from_raw_moments", "variance is E[x^2] - E[x]^2, which cancels when the mean is large")
class _RawMoments(Norm):
    def variance(self, x: Array, mean: Array, centred: Array, axes: Shape) -> Array:
        return namespace(x).maximum((x * x).mean(axis=axes, keepdims=True) - mean * mean, 0.0)


@variant("standardized_from_output", "the gradient recovers x from the output, which loses it where a weight is 0")
class _RecoveredFromOutput(GroupNorm):
    def forward(self, call: Call, x: Array, weight: Array = None, bias: Array = None, **buffers: Array) -> Array:
        y = super().forward(call, x, weight, bias)
        if weight is not None:
            shape = self.affine_shape(x.shape)
            scaled = y if bias is None else y - bias.reshape(shape)
            recovered = scaled / namespace(x).where(weight == 0, 1.0, weight).reshape(shape)
            call.saved = call.saved._replace(values=recovered.reshape(call.saved.values.shape))
        return y


@variant("training_mode", "batch statistics are used, and tracked, in eval mode")
class _TrainingMode(TrackingNorm):
    def uses_running(self, call: Call) -> bool:
        return False


@variant("momentum_reversed", "momentum weighs the running statistics, not the batch's")
class _MomentumReversed(TrackingNorm):
    def blend(self, running: Array, current: Array) -> Array:
        return super().blend(current, running)


@variant("running_statistics_frozen", "running statistics are not updated")
class _StatisticsFrozen(TrackingNorm):
    def blend(self, running: Array, current: Array) -> Array:
        return running


@variant("running_statistics_updated_twice", "running statistics are updated twice in a step")
class _UpdatedTwice(TrackingNorm):
    def blend(self, running: Array, current: Array) -> Array:
        return super().blend(super().blend(running, current), current)


@variant("epsilon_outside_root", "epsilon is added outside the square root")
class _EpsilonOutside(Norm):
    def deviation(self, variance: Array, eps: Array) -> Array:
        return namespace(variance).sqrt(variance) + eps

    def projection(self, grad: Array, saved: Standardized, axes: Shape) -> Array:
        xp = namespace(grad)
        root = xp.sqrt(xp.where(saved.variance == 0, 1.0, saved.variance))
        return super().projection(grad, saved, axes) / (root * saved.inverse)


@variant("unbiased_normalization", "the normalizing variance divides by n-1, not n")
class _Unbiased(Norm):
    def variance(self, x: Array, mean: Array, centred: Array, axes: Shape) -> Array:
        return super().variance(x, mean, centred, axes) * _bessel(x.shape, axes)

    def projection(self, grad: Array, saved: Standardized, axes: Shape) -> Array:
        return super().projection(grad, saved, axes) * _bessel(grad.shape, axes)

    def tracked_variance(self, variance: Array, count: int) -> Array:
        return variance


@variant("statistics_detached", "no gradient flows through the mean and the variance")
class _StatisticsDetached(Norm):
    def input_gradient(self, call: Call, grad: Array) -> Array:
        return (grad.reshape(call.saved.values.shape) * call.saved.inverse).reshape(grad.shape)


@variant("variance_detached", "no gradient flows through the variance")
class _VarianceDetached(Norm):
    def projection(self, grad: Array, saved: Standardized, axes: Shape) -> Array:
        return 0.0


@variant("gradient_read_in_memory_order", "a channels-last gradient is read as if it were contiguous")
class _GradientInMemoryOrder(InstanceNorm):
    def backward(
        self, call: Call, grad: Array, x: Array, weight: Array = None, bias: Array = None, **buffers: Array
    ) -> Gradients:
        return super().backward(call, namespace(grad).moveaxis(grad, 1, -1).reshape(grad.shape), x, weight, bias)
