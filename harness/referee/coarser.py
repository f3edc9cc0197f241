"""What a half-precision kernel gives if it rounds more than its op declares.

Those bounds are wide, so they are held to what rounding can do: it scatters results to both sides, and a sum that
stalls lies between the right one and the one made term by term.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from harness.ops.arrays import Array

from .bounded import Bounded
from .hypotheses import Hypothesis
from .measure import MANY, Measure

_LOPSIDED = 0.9


def coarser_result(
    expect: Callable[[Hypothesis], Array], hypothesis: Hypothesis, against: Callable[[Array], Measure]
) -> Array:
    coarser, usual = hypothesis.coarser, expect(hypothesis.but(coarser=None))
    assert coarser
    if not isinstance(usual, Bounded) or (wrong := against(usual)).error is None:
        return usual
    if _is_one_sided(wrong):
        coarser = dataclasses.replace(coarser, intermediates=False, long_sums=False)
    right = expect(hypothesis.but(coarser=dataclasses.replace(coarser, term_by_term=False)))
    if not coarser.term_by_term:
        return right
    stalled = expect(hypothesis.but(coarser=coarser))
    nearest = np.clip(wrong.got, np.fmin(right.value, stalled.value), np.fmax(right.value, stalled.value))
    return right.xp.make(np.where(np.isfinite(nearest), nearest, right.value), right.bound())


def _is_one_sided(wrong: Measure) -> bool:
    """Whether nearly all wrong values are too high or too low, or too large or too small."""
    is_wrong = wrong.doubtful()
    got, due = wrong.got[is_wrong], wrong.expected[is_wrong]
    if np.unique(got).size < MANY:
        return False
    shares = np.mean(got > due), np.mean((got - due) * due > 0)
    return any(max(share, 1 - share) > _LOPSIDED for share in shares)
