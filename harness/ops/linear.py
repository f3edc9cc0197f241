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
        y = x @ weight.T
        return y if bias is None else y + bias

    def backward(self, call: Call, grad: Array, x: Array, weight: Array, bias: Array = None) -> Gradients:
        rows = grad.reshape(-1, self.out_features)
        return {
            "x": grad @ weight if "x" in call.needs else None,
            "weight": rows.T @ x.reshape(-1, x.shape[-1]) if "weight" in call.needs else None,
            "bias": rows.sum(axis=0) if "bias" in call.needs else None,
        }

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
        if gradients["weight"] is not None:
            gradients["weight"] = gradients["weight"].T
        return gradients
