"""Along a chain of nodes that the run does not show, the derived bound can grow until anything passes.

It is then capped by a measurement of what really moves the result.
"""

from collections.abc import Callable, Iterable

import numpy as np

from harness.ops.arrays import Array

from .bounded import Bounded
from .hypotheses import SHAKE, TRUTH, Hypothesis

_CANCELLED = 2.0**-38
"""What float64 may leave of terms that cancel, with room for 2^15 of them."""
_FINEST = 2.0**-14
"""A float32 chain's bound is never capped below this share of the result's largest value."""
JITTERS = tuple(TRUTH.but(jitter=side * draw, nudge=side, shaken=side) for draw in (1, 2) for side in (1, -1))
"""In opposite pairs, so that a kink or a tie that rounding leaves open is passed on both sides."""


def shaken_cap(
    expected: Bounded,
    expect: Callable[[Hypothesis], Array],
    hypothesis: Hypothesis,
    operands: Callable[[], Iterable[Array]],
) -> Array:
    """For float64: the operands are shaken ten million times harder than rounding does."""
    size = np.abs(expected.value).max()
    if np.all(expected.bound() <= SHAKE * size) or not np.isfinite(size):
        return np.inf
    moved = np.abs(expect(hypothesis.but(shaken=1, rounded_arguments=True)).value - expected.value).max()
    # A result that is truly zero does not move, and still holds the rounding of its terms.
    floats = [each[np.isfinite(each)] for each in operands() if each.dtype.kind == "f"]
    terms = max((np.abs(each).max(initial=0) for each in floats), default=0)
    # A table of constants that the framework keeps in float32 is further off than the shaking.
    harder = max(float(np.finfo(expected.xp.constants).eps) / 2 / SHAKE, 1)
    return 4 * harder * (moved + SHAKE * size) + _CANCELLED * terms


def least_cap(truth: Bounded) -> float:
    return _FINEST * float(np.abs(truth.value[np.isfinite(truth.value)]).max(initial=0))


def jittered_cap(truth: Bounded, got: Array, noise: Callable[[], float]) -> float:
    """For float32: `noise` is how far the result moves when each node's own is off by several times its bound.

    That takes four more passes, which most tensors agree too well to need.
    """
    finite, finest = np.isfinite(truth.value), least_cap(truth)
    if got is None or got.shape != truth.shape or np.all(truth.bound()[finite] <= finest):
        return np.inf
    return finest if np.all(np.abs(got - truth.value)[finite] <= finest) else finest + noise()
