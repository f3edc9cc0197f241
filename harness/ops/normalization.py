"""Batch, instance and group norm, on a base for all norms. They differ in what shares statistics."""

import math
import random
from typing import ClassVar, NamedTuple

from .arrays import Array, namespace, sharing_a_rounding, unbroadcast
from .definition import Fraction, Positive, Size
from .devices import may_be_any
from .op import Call, Gradients, Op, register, require_float
from .overflow import without_overflow
from .specs import Proposal, Shape, Slot, Spec, require

_RUNNING = ("running_mean", "running_var")


class Standardized(NamedTuple):
    """What the forward pass leaves. The arrays have the grouped shape."""

    values: Array
    variance: Array
    inverse: Array


class Norm(Op):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias."""

    centres: ClassVar[bool] = True

    def grouping(self, shape: Shape) -> tuple[Shape, Shape]:
        """A shape for x, and its axes that statistics are taken over."""
        raise NotImplementedError

    def affine_shape(self, shape: Shape) -> Shape:
        """The shape in which weight and bias broadcast against x."""
        return (shape[1], *(1,) * (len(shape) - 2))

    def epsilon(self, x: Array) -> Array:
        return self.__dict__["eps"]

    def variance(self, x: Array, mean: Array, centred: Array, axes: Shape) -> Array:
        return (centred * centred).mean(axis=axes, keepdims=True)

    def deviation(self, variance: Array, eps: Array) -> Array:
        return namespace(variance).sqrt(variance + eps)

    def projection(self, grad: Array, saved: Standardized, axes: Shape) -> Array:
        """How much of the standardized values the gradient loses through the variance."""
        return (grad * saved.values).mean(axis=axes, keepdims=True)

    def standardize(self, call: Call, x: Array) -> tuple[Array, Array, Array]:
        """The standardized values, the mean and the variance."""
        shape, axes = self.grouping(x.shape)
        grouped = x.reshape(shape)
        mean = grouped.mean(axis=axes, keepdims=True) if self.centres else 0.0
        centred = grouped - mean if self.centres else grouped
        variance = self.variance(grouped, mean, centred, axes)
        inverse = 1 / self.deviation(variance, self.epsilon(x))
        xp = namespace(x)
        if may_be_any(overflowed := xp.isinf(variance)):
            # Beside such squares, eps is nothing.
            root = without_overflow(lambda x: xp.sqrt((x * x).mean(axis=axes, keepdims=True)), centred, axes)
            inverse = xp.where(overflowed, 1 / xp.where(overflowed, root, 1.0), inverse)
        call.saved = Standardized(centred * inverse, variance, inverse)
        return call.saved.values.reshape(x.shape), mean, variance

    def resume(self, call: Call, saved: dict[str, Array], *inputs: Array) -> None:
        """`saved` has each group's `mean` and its `inverse` deviation."""
        shape, axes = self.grouping(inputs[0].shape)
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        grouped, inverse = inputs[0].reshape(shape), saved["inverse"].reshape(kept)
        # Kernels fold the mean into other factors, and so round at the size of the mean.
        values = grouped * inverse - saved["mean"].reshape(kept) * inverse if self.centres else grouped * inverse
        call.saved = Standardized(values, 1 / (inverse * inverse), inverse)

    def scale_and_shift(self, y: Array, weight: Array, bias: Array) -> Array:
        shape = self.affine_shape(y.shape)
        y = y if weight is None else y * weight.reshape(shape)
        return y if bias is None else y + bias.reshape(shape)

    def input_gradient(self, call: Call, grad: Array) -> Array:
        """From the gradient of the standardized values."""
        shape, axes = self.grouping(grad.shape)
        grouped = grad.reshape(shape)
        through = grouped - call.saved.values * self.projection(grouped, call.saved, axes)
        if self.centres:
            through -= grouped.mean(axis=axes, keepdims=True)
        through *= call.saved.inverse
        return through.reshape(grad.shape)

    def weight_gradient(self, call: Call, grad: Array, x: Array) -> Array:
        return unbroadcast(grad * call.saved.values.reshape(x.shape), self.affine_shape(x.shape))

    def forward(self, call: Call, x: Array, weight: Array = None, bias: Array = None, **buffers: Array) -> Array:
        return self.scale_and_shift(self.standardize(call, x)[0], weight, bias)

    def backward(
        self, call: Call, grad: Array, x: Array, weight: Array = None, bias: Array = None, **buffers: Array
    ) -> Gradients:
        shape = self.affine_shape(x.shape)
        gradients = {}
        if "x" in call.needs:
            gradients["x"] = self.input_gradient(call, self.scale_and_shift(grad, weight, None))
        if "weight" in call.needs:
            gradients["weight"] = self.weight_gradient(call, grad, x).reshape(weight.shape)
        if "bias" in call.needs:
            gradients["bias"] = unbroadcast(grad, shape).reshape(bias.shape)
        return gradients


def affine_slots(shape: Shape, affine: bool, bias: bool) -> dict[str, Slot]:
    slots = {"weight": Slot(shape, (0.5, 1.5), usual=1.0)} if affine else {}
    return slots | {"bias": Slot(shape, (-0.5, 0.5), usual=0.0)} if affine and bias else slots


def propose_eps(rng: random.Random) -> dict[str, object]:
    return {"eps": rng.choice([1e-5, 1e-5, 1e-3, 0.1])}


class ChannelNorm(Norm):
    """A norm of [batch, channels, ...] with a weight and a bias for each channel."""

    least_rank: ClassVar[int] = 2
    eps: Positive = 1e-5
    affine: bool = True
    bias: bool = True

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        require(
            len(x.shape) >= self.least_rank,
            f"needs {self.least_rank} or more axes, batch and channels first, but was given {x}",
        )
        return x

    def slots(self, x: Spec) -> dict[str, Slot]:
        return affine_slots(x.shape[1:2], self.affine, self.bias)

    def count(self, shape: Shape) -> int:
        """How many elements share statistics."""
        grouped, axes = self.grouping(shape)
        return math.prod(grouped[axis] for axis in axes)

    @classmethod
    def propose_affine(cls, rng: random.Random) -> dict[str, object]:
        return propose_eps(rng) | {"affine": rng.random() < 0.75, "bias": rng.random() < 0.8}


class TrackingNorm(ChannelNorm):
    """A norm that can keep running statistics, for eval mode."""

    momentum: Fraction = 0.1
    track_running_stats: bool = True

    def check_training(self, x: Spec) -> None:
        require(self.count(x.shape) > 1, f"needs more than one value to take statistics of, but was given {x}")

    def infer(self, x: Spec) -> Spec:
        super().infer(x)
        if not self.track_running_stats:
            self.check_training(x)
        return x

    def slots(self, x: Spec) -> dict[str, Slot]:
        slots = super().slots(x)
        if self.track_running_stats:
            slots["running_mean"] = Slot(x.shape[1:2], (-0.5, 0.5), usual=0.0, is_buffer=True)
            slots["running_var"] = Slot(x.shape[1:2], (0.5, 1.5), usual=1.0, is_buffer=True)
        return slots

    def uses_running(self, call: Call) -> bool:
        return self.track_running_stats and not call.training

    def tracked_variance(self, variance: Array, count: int) -> Array:
        return variance * count / (count - 1)

    def blend(self, running: Array, current: Array) -> Array:
        # Paddle stores the complement of the momentum, so its rounding is allowed for.
        kept = namespace(running).asarray(1 - float(self.momentum), dtype=running.dtype)
        return kept * running + (1 - kept) * current

    def forward(self, call: Call, x: Array, weight: Array = None, bias: Array = None, **buffers: Array) -> Array:
        if self.uses_running(call):
            mean, variance = (buffers[name].reshape(self.affine_shape(x.shape)) for name in _RUNNING)
            inverse = 1 / self.deviation(variance, self.eps)
            # Frameworks fold the mean into the shift, and so round at the size of the mean.
            call.saved = Standardized(x * inverse - mean * inverse, variance, inverse)
            return self.scale_and_shift(call.saved.values, weight, bias)
        values, mean, variance = self.standardize(call, x)
        if buffers:
            current = (mean, self.tracked_variance(variance, self.count(x.shape)))
            call.buffers = {
                name: self.blend(buffers[name], unbroadcast(value, (1, *value.shape[1:])).ravel() / len(value))
                for name, value in zip(_RUNNING, current, strict=True)
            }
        return self.scale_and_shift(values, weight, bias)

    def weight_gradient(self, call: Call, grad: Array, x: Array) -> Array:
        def shift() -> Array:
            """A channel's values share the rounding of its mean, and much of that of x - mean."""
            standardized_mean = x * call.saved.inverse - call.saved.values
            return unbroadcast(grad * (0.25 + abs(standardized_mean)), self.affine_shape(x.shape))

        return sharing_a_rounding(super().weight_gradient(call, grad, x), shift)

    def input_gradient(self, call: Call, grad: Array) -> Array:
        return grad * call.saved.inverse if self.uses_running(call) else super().input_gradient(call, grad)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) < cls.least_rank or cls().count(shape) == 1:
            return None
        usual = cls().track_running_stats
        tracking = {
            "momentum": rng.choice([0.1, 0.01, 0.3]),
            "track_running_stats": usual ^ (rng.random() < 0.2),
        }
        return Proposal(cls.propose_affine(rng) | tracking)


@register
class BatchNorm(TrackingNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each channel (axis 1).

    In train mode, mean and variance are those of the channel's n elements, dividing by n, and
    running = (1 - momentum) * running + momentum * current, where the variance divides by n - 1.
    Eval mode uses the running statistics, if they are tracked.
    """

    name = "batch_norm"

    def grouping(self, shape: Shape) -> tuple[Shape, Shape]:
        return shape, (0, *range(2, len(shape)))


@register
class InstanceNorm(TrackingNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each channel of each sample.

    The variance divides by n. Running statistics, if tracked, follow the batch's average as in `batch_norm`.
    """

    name = "instance_norm"
    least_rank = 3
    affine: bool = False
    track_running_stats: bool = False

    def grouping(self, shape: Shape) -> tuple[Shape, Shape]:
        return shape, tuple(range(2, len(shape)))


@register
class GroupNorm(ChannelNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each group of each sample.

    The channels form `num_groups` runs. The variance divides by n. Weight and bias belong to channels.
    """

    name = "group_norm"
    num_groups: Size

    def grouping(self, shape: Shape) -> tuple[Shape, Shape]:
        return (shape[0], self.num_groups, math.prod(shape[1:]) // self.num_groups), (2,)

    def infer(self, x: Spec) -> Spec:
        super().infer(x)
        require(x.shape[1] % self.num_groups == 0, f"{self.num_groups} groups do not divide {x.shape[1]} channels")
        require(x.size > self.num_groups, f"needs more than one value for each group, but was given {x}")
        return x

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if len(shape) < 2 or math.prod(shape) == 1:
            return None
        most = min(shape[1], math.prod(shape) - 1)
        groups = rng.choice([count for count in range(1, most + 1) if shape[1] % count == 0])
        return Proposal(cls.propose_affine(rng) | {"num_groups": groups})
