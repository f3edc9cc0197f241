"""The fully connected layer."""

import random

from .arrays import Array, namespace
from .definition import Size, variant
from .op import Call, Gradients, Op, register, require_float
from .specs import Proposal, Shape, Slot, Spec, require


@register
class Linear(Op):
    """y = x @ weight.T + bias, over the last axis."""

    name = "linear"
    out_features: Size
    bias: bool = True

    def infer(self, x: Spec) -> Spec:
        require_float(x)
        require(x.shape, "needs an input with at least one axis, but was given a scalar")
        return Spec((*x.shape[:-1], self.out_features), x.dtype)

    def slots(self, x: Spec) -> dict[str, Slot]:
        features = x.shape[-1]
        slots = {"weight": Slot.by_fan_in((self.out_features, features), features)}
        if self.bias:
            slots["bias"] = Slot.by_fan_in((self.out_features,), features)
        return slots

    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        # One product over all rows, in place of one for each matrix.
        y = (x if x.ndim == 2 else x.reshape(-1, x.shape[-1])) @ weight.T
        if bias is not None:
            y += bias
        return y if x.ndim == 2 else y.reshape(*x.shape[:-1], -1)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        needs, shape, gradients = call.needs, x.shape, {}
        if len(shape) != 2:
            grad, x = grad.reshape(-1, grad.shape[-1]), x.reshape(-1, shape[-1])
        if "x" in needs:
            gradients["x"] = (grad @ weight).reshape(shape)
        if "weight" in needs:
            gradients["weight"] = grad.T @ x
        if "bias" in needs:
            gradients["bias"] = grad.sum(0)
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"out_features": rng.randint(1, 8), "bias": rng.random() < 0.8}) if shape else None


@variant("bias_dropped", "the bias is not added")
class _BiasDropped(Linear):
    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        return super().forward(call, x, weight)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        gradients = super().backward(call, grad, x, weight, bias)
        return gradients if bias is None else gradients | {"bias": namespace(bias).zeros_like(bias)}


@variant("weight_transposed", "the weight is used transposed")
class _WeightTransposed(Linear):
    def forward(self, call: Call, x: Array, weight: Array, bias: Array = None) -> Array:
        return super().forward(call, x, weight.T, bias)

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        gradients = super().backward(call, grad, x, weight.T, bias)
        if "weight" in gradients:
            gradients["weight"] = gradients["weight"].T
        return gradients
