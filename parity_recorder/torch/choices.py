"""Where rounding decides a choice, the real run takes the shadow's.

Two programs of the same maths have the same shadows. So they then pick the same experts, maxima and sides of a kink,
and Python sees the same numbers in both, whatever their precision.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .doubles import results_of
from .schemas import Schema
from .shadows import Shadows, is_inexact
from .tensors import tensors_in

_COMPARING = frozenset("eq ne gt ge lt le bucketize searchsorted _to_copy".split())
_RANKING = frozenset(
    """argmax argmin argsort cummax cummin kthvalue max median min sort topk adaptive_max_pool2d adaptive_max_pool3d
    max_pool2d_with_indices max_pool3d_with_indices""".split()
)
_STEPPING = frozenset("ceil floor round sgn sign trunc".split())
_KINKED = frozenset("hardsigmoid_backward hardtanh_backward leaky_relu_backward threshold_backward".split())
"""Their operand `self` only chooses a slope."""
_NEAR = 0.25
"""A tensor that is further than this from its shadow has no near ties. It has lost its value."""


class Choices:
    def __init__(self, shadows: Shadows) -> None:
        self._shadows = shadows
        self.changed = 0
        """The calls in which the real run would have chosen otherwise."""

    def follow(self, func: Any, schema: Schema, arguments: dict[str, Any], result: Any, wide: list[Any] | None) -> Any:
        """Call it once the op and its shadow `wide` have run. Gives the result to go on with."""
        name, shadows = schema.name.removeprefix("aten."), self._shadows
        if name not in _ALL or wide is None or schema.written:
            return result
        operands = [each for each in tensors_in(arguments.values()) if is_inexact(each)]
        if not any(map(shadows.has, operands)) or max(map(shadows.drift, operands)) > _NEAR:
            return result
        if name == "_local_scalar_dense":
            return wide[0] if isinstance(result, float) and math.isclose(result, wide[0], rel_tol=_NEAR) else result
        real = results_of(result)
        if name in _KINKED:
            self._take(real, [self._at_shadow(func, arguments)])
        elif name in _STEPPING or not all(map(is_inexact, real)):
            choices = [pair for pair in zip(real, wide, strict=True) if name in _STEPPING or not is_inexact(pair[0])]
            if any(_differ(*pair) for pair in choices) and not (name in _COMPARING and self._are_counts(operands)):
                self._take(real, wide)
        return result

    def _at_shadow(self, func: Any, arguments: dict[str, Any]) -> Any:
        exact = self._shadows.of(arguments["self"])
        near = exact.to(arguments["self"].dtype)
        # Rounding must not carry it onto the kink.
        kinks = [arguments[name] for name in ("threshold", "min_val", "max_val") if name in arguments] or [0]
        for kink in kinks:
            if (landed := (near == kink) & (exact != kink)).any():
                near = torch.where(landed, kink + (exact - kink).sign() * max(abs(kink), 1) / 64, exact).to(near.dtype)
        return func(*(arguments | {"self": near}).values())

    def _are_counts(self, operands: list[Any]) -> bool:
        """Positions that a dtype is too narrow for are a slip, and no tie."""
        return all(bool((self._shadows.of(each).frac() == 0).all()) for each in operands)

    def _take(self, real: list[Any], chosen: list[Any]) -> None:
        if any(map(_differ, real, chosen)):
            self.changed += 1
            for tensor, values in zip(real, chosen, strict=True):
                tensor.copy_(values)
                if tensor.is_floating_point():
                    self._shadows.measure(tensor)


def _differ(real: Any, chosen: Any) -> bool:
    return real.shape == chosen.shape and not torch.equal(real, chosen.to(real.dtype))


_ALL = _COMPARING | _RANKING | _STEPPING | _KINKED | {"_local_scalar_dense"}
