"""Results that float32 shows too faintly. The case is then run again in float64."""

from collections.abc import Container, Sequence

import numpy as np

from harness.ops.arrays import Array
from harness.ops.dtypes import FLOAT32
from harness.results import Reason

from .checks import GIVEN, Check
from .hypotheses import Hypothesis
from .measure import MANY, Measure

_UNIT = FLOAT32.unit
QUIET_NORM = 128 * _UNIT
QUIET_ELEMENT = 512 * _UNIT
"""A tensor that passes with a larger relative error owes it to a wide allowance, which could hide a fault."""
_FAINT = 1e-4
"""The relative size of the smallest fault that an update must be able to show."""
_NEAR_MISS = 16
_GONE_IN_FLOAT64 = frozenset({Reason.OVERFLOW, Reason.HIDDEN_CHOICE, Reason.SUM_ORDER})
VISIBLE = 16 * _UNIT
"""A relative error that stays at least this large in float64 is what float32 showed, and no rounding."""

Key = tuple[str, str, str]


class Doubts:
    def __init__(self) -> None:
        self.keys: dict[Key, set[int]] = {}
        """The checks in doubt, each with the steps at which it was."""
        self._largest: dict[Key, Array] = {}

    @property
    def steps(self) -> set[int]:
        return set().union(*self.keys.values())

    def without(self, settled: Container[Key]) -> "Doubts":
        rest = Doubts()
        rest.keys = {key: steps for key, steps in self.keys.items() if key not in settled}
        return rest

    def note_pass(self, step: int, check: Check, measure: Measure) -> None:
        # Half precision hides a small difference in the maths, unless the tensor is large.
        if not _GONE_IN_FLOAT64.isdisjoint(measure.exempt) or (check.key not in self.keys and check.is_half):
            self._add(step, check)
        if measure.is_within(QUIET_NORM, QUIET_ELEMENT, check.slack):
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

    def is_faint(self, step: int, check: Check, measure: Measure, why: Hypothesis | None) -> bool:
        """Whether a failure is so close to rounding that the rerun may name it better, or date it back."""
        if check.is_half and (why is None or why.own_cause) and check.op not in GIVEN:
            # A cause with a wide bound may stand for a difference in the maths. The failure stands all the same.
            self._add(step, check)
        if (
            check.is_half
            or measure.ratio > _NEAR_MISS
            or check.op in GIVEN
            or (why and measure.ratio > 2 and _is_sharp(check, why))
        ):
            return False
        self._add(step, check)
        return True

    def _add(self, step: int, check: Check) -> None:
        self.keys.setdefault(check.key, set()).add(step)


def _is_sharp(check: Check, why: Hypothesis) -> bool:
    """Rounding does not pass for a number, or a precision, that fits many different values."""
    named = all(cause.fitted or cause.key == "lower_precision" for cause in why.causes)
    return named and np.unique(check.got).size >= MANY
