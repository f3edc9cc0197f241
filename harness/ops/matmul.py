"""Matrix products."""

import math
import random

from .arrays import Array, unbroadcast
from .broadcasting import broadcast, propose_partner
from .op import Call, Gradients, Op, register, require_float
from .specs import Draw, Proposal, Shape, Spec, require


@register
class Matmul(Op):
    """y = x @ other. Axes before the last two broadcast.

    A vector is a row on the left and a column on the right.
    """

    name = "matmul"
    inputs = ("x", "other")

    def infer(self, x: Spec, other: Spec) -> Spec:
        require_float(x, other)
        require(x.shape and other.shape, "cannot multiply a scalar; use mul")
        inner, *columns = other.shape[-2:]
        require(x.shape[-1] == inner, f"cannot multiply {x} by {other}: {x.shape[-1]} is not {inner}")
        return Spec((*broadcast(x.shape[:-2], other.shape[:-2]), *x.shape[-2:-1], *columns), x.dtype)

    def working_elements(self, x: Spec, other: Spec) -> int:
        """An operand that is broadcast gets a gradient for each matrix of the batch."""
        if len(other.shape) <= 2:
            return 0
        batch = math.prod(broadcast(x.shape[:-2], other.shape[:-2]))
        return sum(batch * math.prod(each.shape[-2:]) - each.size for each in (x, other))

    def forward(self, call: Call, x: Array, other: Array) -> Array:
        return x @ other

    def backward(self, call: Call, grad: Array, x: Array, other: Array) -> Gradients:
        left, right = x, other
        if other.ndim == 1:
            right, grad = other[:, None], grad[..., None]
        if x.ndim == 1:
            left, grad = x[None], grad[..., None, :]
        if right.ndim == 2 and left.ndim > 2:
            # One product over all rows, in place of one for each matrix and a sum.
            left, grad = left.reshape(-1, left.shape[-1]), grad.reshape(-1, grad.shape[-1])
        gradients = {}
        if "x" in call.needs:
            gradients["x"] = unbroadcast(grad @ right.swapaxes(-1, -2), left.shape).reshape(x.shape)
        if "other" in call.needs:
            gradients["other"] = unbroadcast(left.swapaxes(-1, -2) @ grad, right.shape).reshape(other.shape)
        return gradients

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        if not shape:
            return None
        if rng.random() < 0.2:
            return Proposal({}, (Draw(shape[-1:]),))
        batch = propose_partner(rng, shape[:-2] or rng.choice([(), (1,)]))
        return Proposal({}, (Draw((*batch, shape[-1], rng.randint(1, 5))),))


@register
class Bmm(Matmul):
    """y[i] = x[i] @ other[i], for two batches of as many matrices."""

    name = "bmm"

    def infer(self, x: Spec, other: Spec) -> Spec:
        require(
            len(x.shape) == len(other.shape) == 3 and x.shape[0] == other.shape[0],
            f"needs two inputs with three axes and the same batch size, but was given {x} and {other}",
        )
        return super().infer(x, other)

    @classmethod
    def propose(cls, rng: random.Random, shape: Shape) -> Proposal | None:
        return Proposal({}, (Draw((shape[0], shape[2], rng.randint(1, 5))),)) if len(shape) == 3 else None
