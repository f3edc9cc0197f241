"""Conversion between dtypes."""

import random
from typing import Literal

from .arrays import Array, namespace
from .dtypes import FLOATS
from .op import Call, Gradients, Op, register
from .specs import Proposal, Shape, Spec


@register
class Cast(Op):
    """y = x in another `dtype`.

    A float is rounded to the nearest, or toward zero for int64. A bool is true where x is not 0.
    """

    name = "cast"
    dtype: Literal["bfloat16", "float16", "float32", "float64", "int64", "bool"]

    def infer(self, x: Spec) -> Spec:
        return Spec(x.shape, self.dtype)

    def forward(self, call: Call, x: Array) -> Array:
        if self.dtype in FLOATS and namespace(x).__name__ == "bounded":
            # The referee keeps the exact value, and judges its rounding.
            return x
        return x != 0 if self.dtype == "bool" else x.astype(self.dtype)

    def backward(self, call: Call, grad: Array, x: Array) -> Gradients:
        return {"x": grad.astype(x.dtype)}

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({"dtype": "float64"})
