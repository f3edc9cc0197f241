"""Gradient clipping."""

import math
import random
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from .arrays import Array, namespace
from .definition import Positive, variant
from .rule import Clip, register
from .sparse import SparseRows


def _merged(grad: Array) -> Array:
    """A repeated row of a sparse gradient counts as the sum of its parts."""
    return grad.merged() if isinstance(grad, SparseRows) else grad


def _values(grad: Array) -> Array:
    return grad.values if isinstance(grad, SparseRows) else grad


def _mapped(grad: Array, change: Callable[[Array], Array]) -> Array:
    changed = change(_values(grad))
    return SparseRows(grad.rows, changed, grad.height) if isinstance(grad, SparseRows) else changed


@register
class ClipNorm(Clip):
    """Every gradient is multiplied by min(1, max_norm / (norm + 1e-6)), where norm is over all of them."""

    name = "norm"
    max_norm: Positive
    norm_type: Annotated[float, Field(strict=True, gt=0)] = 2.0

    def norm(self, grads: list[Array]) -> Array:
        parts = [_values(_merged(grad)) for grad in grads]
        xp, order = namespace(*parts), float(self.norm_type)
        if order == math.inf:
            return xp.stack([abs(part).max() for part in parts]).max()
        if order == 2:
            return xp.sqrt(xp.stack([(part * part).sum() for part in parts]).sum())
        return xp.stack([(abs(part) ** order).sum() for part in parts]).sum() ** (1 / order)

    def factor(self, norm: Array) -> Array:
        return namespace(norm).minimum(self.max_norm / (norm + 1e-6), 1.0)

    def apply(self, grads: list[Array]) -> list[Array]:
        if not grads:
            return []
        factor = self.factor(self.norm(grads))
        return [_mapped(grad, lambda values: values * factor) for grad in grads]

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"max_norm": rng.choice([0.05, 0.5, 5.0]), "norm_type": rng.choice([2.0, 2.0, 1.0, math.inf])}


@variant("clip_without_epsilon", "the gradient norm is used without the added 1e-6")
class _WithoutEpsilon(ClipNorm):
    def factor(self, norm: Array) -> Array:
        return self.max_norm / namespace(norm).maximum(norm, self.max_norm)


@variant("clip_scales_up", "gradients below the limit are scaled up to it")
class _ScalesUp(ClipNorm):
    def factor(self, norm: Array) -> Array:
        return self.max_norm / (norm + 1e-6)


@variant("clip_each_tensor", "each gradient is clipped by its own norm, not by the norm of all")
class _EachTensor(ClipNorm):
    def apply(self, grads: list[Array]) -> list[Array]:
        clip_together = super().apply
        return [clip_together([grad])[0] for grad in grads]


@register
class ClipValue(Clip):
    """Every element of every gradient is held within [-clip_value, clip_value]."""

    name = "value"
    clip_value: Positive

    def limited(self, values: Array) -> Array:
        return values.clip(-self.clip_value, self.clip_value)

    def apply(self, grads: list[Array]) -> list[Array]:
        return [_mapped(_merged(grad), self.limited) for grad in grads]

    @classmethod
    def propose(cls, rng: random.Random) -> dict[str, object]:
        return {"clip_value": rng.choice([0.01, 0.1, 1.0])}


@variant("clip_dropped", "the gradients are not clipped")
class _Dropped(Clip):
    def apply(self, grads: list[Array]) -> list[Array]:
        return grads
