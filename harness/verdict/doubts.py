"""Results that float32 alone cannot decide. The case is then run again in float64."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array

from .causes import fits, tried
from .checks import Check
from .hypotheses import TRUTH, Hypothesis
from .measure import MANY, Measure

_UNIT = 2.0**-24
_QUIET_NORM = 128 * _UNIT
_QUIET_ELEMENT = 512 * _UNIT
"""A tensor that passes with a larger relative error owes it to a wide allowance, which could hide a fault."""
_FAINT = 1e-4
"""The relative size of the smallest fault that an update must be able to show."""
_NEAR_MISS = 16
_GROSS = 0.1
_CUBE_OVERFLOWS = 2.0**42
"""The gradient of a norm or a quotient passes through the cube of a value, or its inverse."""
_FLOAT32_ENDS = 2.0**127
"""From here on a number stands for a mask's -inf, or has overflowed."""
VISIBLE = 16 * _UNIT
"""A relative error that stays at least this large in float64 is what float32 showed, and no rounding."""

Key = tuple[str, str, str]


class Doubts:
    def __init__(self) -> None:
        self.steps: set[int] = set()
        self.keys: set[Key] = set()
        self._largest: dict[Key, Array] = {}
        self._gross: Counter[Key] = Counter()

    def note_pass(self, step: int, check: Check, measure: Measure) -> None:
        if measure.is_within(_QUIET_NORM, _QUIET_ELEMENT, check.slack):
            return
        # The same rounding at every step needs one rerun; an error that has doubled needs another.
        # The ratio alone would not show that in an update, or under an allowance without bound.
        sizes = np.array([measure.ratio, min(measure.relative(check.slack)[0], 1)])
        largest = self._largest.get(check.key, 0)
        if np.any(sizes > 2 * largest):
            self._largest[check.key] = np.maximum(sizes, largest)
            self._add(step, check)

    def note_update(self, step: int, changes: Sequence[Check]) -> None:
        """An update that is too small to show a fault in the parameters' last bits has not been judged."""
        flipped = 0.0
        for check in changes:
            flipped += _FAINT * float(np.sum(np.abs(check.got) / (2 * check.slack)))
            if not flipped < MANY:
                return
        for check in changes:
            self._add(step, check)

    def could_be_rounding(
        self, step: int, check: Check, measure: Measure, why: Hypothesis | None, established: Sequence[Hypothesis]
    ) -> bool:
        """Whether a failure waits for the rerun."""
        if measure.error is None or check.op in ("input", "init", "load"):
            return False
        if _may_overflow(check, measure):
            self._add(step, check)
            return True
        if not np.isfinite(measure.ratio):
            return False
        if why and measure.ratio > 2 and _is_sharp(check, why):
            return False
        if why is None and is_like_a_near_tie(check, established):
            self._gross[check.key] += 0
        elif measure.ratio > _NEAR_MISS and ((why and check.is_stretch) or not fits(check, TRUTH.but(worst_case=True))):
            if why or not _hides_a_choice(check):
                return False
            self._gross[check.key] += measure.relative()[0] > _GROSS
        self._add(step, check)
        return True

    def is_systematic(self, key: Key, steps: int) -> bool:
        """A near tie is rare where its effect is large."""
        return 2 * self._gross[key] >= steps

    def hides_a_choice(self, key: Key) -> bool:
        return key in self._gross

    def _add(self, step: int, check: Check) -> None:
        self.steps.add(step)
        self.keys.add(check.key)


def is_like_a_near_tie(check: Check, established: Sequence[Hypothesis]) -> bool:
    """No cause would fit such a gradient, so the search is left to the rerun."""
    if check.phase != "backward" or not check.is_stretch or not _hides_a_choice(check):
        return False
    measures = (tried(check, hypothesis) for hypothesis in (*established[:1], TRUTH))
    return any(measure and measure.relative()[0] < _GROSS for measure in measures)


def _may_overflow(check: Check, measure: Measure) -> bool:
    """Whether a valid formula could have left the range of float32 on its way, where nothing shows it."""
    sizes = (np.abs(each) for each in (measure.expected, *check.operands()) if each.dtype.kind == "f")
    return any(np.any((size > _CUBE_OVERFLOWS) & (size < _FLOAT32_ENDS)) for size in sizes)


def _is_sharp(check: Check, why: Hypothesis) -> bool:
    """Rounding does not pass for a number, or a precision, that fits many different values."""
    named = all(cause.fitted or cause.key == "lower_precision" for cause in why.causes)
    return named and np.unique(check.got).size >= MANY


def _hides_a_choice(check: Check) -> bool:
    """Whether a kink or a tie was decided on values that the adapter did not show."""
    ops = [suspect.definition for suspect in check.suspects() if isinstance(suspect.definition, Op)]
    chooses = any(op.has_kinks or op.has_ties for op in ops)
    return (len(ops) > 1 and chooses) or any(op.arguments.get("nonlinearity") == "relu" for op in ops)
