"""How far two free-running trainings of one case moved apart."""

import math
from collections.abc import Sequence

__all__ = ["loss_drift", "loss_gaps", "parameter_drift"]


def loss_gaps(first: Sequence[float], second: Sequence[float]) -> list[float]:
    """The relative difference of each step's loss, over the steps that both trainings reached."""
    return [_relative_distance([a], [b]) for a, b in zip(first, second, strict=False)]


def loss_drift(first: Sequence[float], second: Sequence[float]) -> float | None:
    """The largest relative difference of any step's loss, or None if the two share no step."""
    return max(loss_gaps(first, second), default=None)


def parameter_drift(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Estimate the relative L2 distance of two sets of parameters from their sketches, if both have one."""
    if not first or len(first) != len(second):
        return None
    return _relative_distance(first, second)


def _relative_distance(first: Sequence[float], second: Sequence[float]) -> float:
    if not all(map(math.isfinite, (*first, *second))):
        # Two trainings that overflow in the same way have not moved apart.
        same = all(a == b or (math.isnan(a) and math.isnan(b)) for a, b in zip(first, second, strict=True))
        return 0.0 if same else math.inf
    size = max(math.hypot(*first), math.hypot(*second))
    return math.dist(first, second) / size if size else 0.0
