"""What the losses share: the reduction, and weights written as a list."""

import random
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from .arrays import Array, namespace
from .definition import NonNegative
from .op import Op
from .specs import Shape, Spec

Weights = Annotated[tuple[NonNegative, ...], Field(min_length=1)]


def weight_vector(weights: Sequence[float], like: Array) -> Array:
    return namespace(like).asarray([float(weight) for weight in weights], dtype=like.dtype)


def propose_weights(rng: random.Random, name: str, count: int) -> dict[str, object]:
    return {name: [rng.randint(2, 30) / 10 for _ in range(count)]} if rng.random() < 0.4 else {}


class Loss(Op):
    """An op that makes one loss for each position, and gives them all, their sum or their mean."""

    inputs: ClassVar[tuple[str, ...]] = ("x", "target")
    reduction: Literal["mean", "sum", "none"] = "mean"

    def reduced_spec(self, shape: Shape, dtype: str) -> Spec:
        return Spec(shape if self.reduction == "none" else (), dtype)

    def reduced(self, losses: Array, count: Array) -> Array:
        if self.reduction == "none":
            return losses
        return losses.sum() if self.reduction == "sum" else losses.sum() / count

    def unreduced(self, grad: Array, count: Array) -> Array:
        """The gradient of each position's loss: a scalar, unless there was no reduction."""
        return grad if self.reduction in ("none", "sum") else grad / count

    @classmethod
    def propose_reduction(cls, rng: random.Random) -> dict[str, object]:
        return {"reduction": rng.choice(["mean", "mean", "sum", "none"])}
