"""Results that float32 alone cannot decide. The case is then run again in float64."""

from collections import Counter

import numpy as np

from harness.ops import Op

from .causes import fits
from .checks import Check
from .hypotheses import TRUTH, Hypothesis
from .measure import MANY, Measure

_UNIT = 2.0**-24
_QUIET_NORM = 128 * _UNIT
_QUIET_ELEMENT = 512 * _UNIT
"""A tensor that passes with a larger relative error owes it to a wide allowance, which could hide a fault."""
_NEAR_MISS = 16
_GROSS = 0.1
VISIBLE = 16 * _UNIT
"""A relative error that stays at least this large in float64 is what float32 showed, and no rounding."""

Key = tuple[str, str, str]


class Doubts:
    def __init__(self) -> None:
        self.steps: set[int] = set()
        self.keys: set[Key] = set()
        self._largest: dict[Key, float] = {}
        self._gross: Counter[Key] = Counter()

    def note_pass(self, step: int, check: Check, measure: Measure) -> None:
        # The same rounding at every step needs one rerun; an error that has doubled needs another.
        if measure.ratio > 2 * self._largest.get(check.key, 0):
            norm, element = measure.relative(check.slack)
            if norm > _QUIET_NORM or element > _QUIET_ELEMENT:
                self._largest[check.key] = measure.ratio
                self._add(step, check)

    def could_be_rounding(self, step: int, check: Check, measure: Measure, why: Hypothesis | None) -> bool:
        """Whether a failure waits for the rerun."""
        if measure.error is None or not np.isfinite(measure.ratio) or check.op in ("input", "init", "load"):
            return False
        if why and measure.ratio > 2 and _is_sharp(check, why):
            return False
        if measure.ratio > _NEAR_MISS and not fits(check, TRUTH.but(worst_case=True)):
            if why or not _hides_a_choice(check):
                return False
            self._gross[check.key] += measure.relative()[0] > _GROSS
        self._add(step, check)
        return True

    def is_systematic(self, key: Key, steps: int) -> bool:
        """A near tie is rare where its effect is large."""
        return 2 * self._gross[key] >= steps

    def _add(self, step: int, check: Check) -> None:
        self.steps.add(step)
        self.keys.add(check.key)


def _is_sharp(check: Check, why: Hypothesis) -> bool:
    """Rounding does not pass for a number, or a precision, that fits many different values."""
    named = all(cause.fitted or cause.key == "lower_precision" for cause in why.causes)
    return named and np.unique(check.got).size >= MANY


def _hides_a_choice(check: Check) -> bool:
    """Whether a kink or a tie was decided on values that the adapter did not show."""
    ops = [suspect.definition for suspect in check.suspects() if isinstance(suspect.definition, Op)]
    chooses = any(op.has_kinks or type(op).nearest_subgradient is not Op.nearest_subgradient for op in ops)
    return (len(ops) > 1 and chooses) or any(op.arguments.get("nonlinearity") == "relu" for op in ops)
