"""Loss scaling, which keeps small float16 gradients from underflowing."""

from typing import Annotated, NamedTuple

from pydantic import Field

from .definition import Definition, Positive, Real, Size


class Scale(NamedTuple):
    factor: float
    streak: int = 0
    """The updates in a row that have been made with it."""


class LossScaling(Definition):
    """The backward pass starts from the scale, and the gradients are divided by it before any clipping.

    If one of them is not finite, the update is skipped and the scale is multiplied by `backoff_factor`. After
    `growth_interval` updates in a row it is multiplied by `growth_factor`. A schedule advances either way.
    """

    name = "loss_scale"
    init_scale: Positive = 65536.0
    growth_factor: Annotated[Real, Field(gt=1)] = 2.0
    backoff_factor: Annotated[Real, Field(gt=0, lt=1)] = 0.5
    growth_interval: Size = 2000

    def after(self, scale: Scale, is_skipped: bool) -> Scale:
        if is_skipped:
            return Scale(scale.factor * self.backoff_factor)
        if scale.streak + 1 >= self.growth_interval:
            return Scale(scale.factor * self.growth_factor)
        return Scale(scale.factor, scale.streak + 1)
