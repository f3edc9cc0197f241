"""A check is one recorded tensor, and the way to compute what it should be under any hypothesis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array
from harness.ops.definition import Definition
from harness.ops.recurrent import Recurrent
from harness.results import Phase

from .bounded import Bounded
from .hypotheses import SHAKE, Distortion, Hypothesis, has_floats
from .measure import AGREES, Measure, measure

_STORED_CONSTANTS = 1e-5
"""A relative error above this does not come from keeping constants in float32, nor from shaking the operands."""
_CANCELLED = 2.0**-38
"""What float64 may leave of terms that cancel, with room for 2^15 of them."""


@dataclass(frozen=True)
class Suspect:
    """A use of a definition that a check's value passes through."""

    node: str
    layer: str
    definition: Definition


@dataclass(frozen=True)
class Check:
    phase: Phase
    tensor: str
    node: str
    op: str
    site: str
    """Checks of one site are diagnosed together: a layer, an optimizer, the data."""
    got: Array
    expect: Callable[[Hypothesis], Array]
    suspects: Callable[[], Sequence[Suspect]] = tuple
    slips: Callable[[], Sequence[Distortion | Hypothesis]] = tuple
    """Explanations that are particular to this check."""
    operands: Callable[[], Sequence[Array]] = tuple
    tie: Callable[[Hypothesis], Array] | None = None
    """The valid subgradient nearest to `got`, where the op has ties."""
    slack: Array = None
    """The rounding of the parameter that an update is stored in."""
    problem: str | None = None
    """What is wrong whatever the values are."""
    subject: str | None = None
    """What a sentence calls it, if not `tensor`."""
    widen: float = 1

    @property
    def key(self) -> tuple[Phase, str, str]:
        return self.phase, self.node, self.tensor

    @property
    def is_stretch(self) -> bool:
        """Whether its value passes through several layers, which makes each hypothesis slow to try."""
        return self.phase != "update" and len({suspect.layer for suspect in self.suspects()}) > 1

    def expected(self, hypothesis: Hypothesis) -> Array:
        maths = hypothesis.but(distortion=None) if hypothesis.distortion else hypothesis
        expected = self.expect(maths)
        if isinstance(expected, Bounded) and expected.xp.dtype == "float64" and self._is_a_chain():
            expected = self._capped(expected, maths)
        if hypothesis.distortion and hypothesis.distortion.target == self.op and expected is not None:
            return hypothesis.distortion.apply(expected)
        return expected

    def against(self, expected: Array, undefined_passes: bool = False) -> Measure:
        return measure(self.got, expected, self.widen, undefined_passes)

    def judged(self, hypothesis: Hypothesis) -> tuple[Measure, str | None]:
        """The measure under a hypothesis, with a note if it passes only as another valid answer."""
        expected = self.expected(hypothesis)
        # Where the true derivative does not exist any value will do, but a NaN does not make other maths fit.
        plain = self.against(expected, undefined_passes=self.phase == "backward" and not hypothesis.causes)
        if plain.passes or plain.error is None:
            return plain, None
        # A search tries many hypotheses on a stretch, and each further attempt computes all of it again.
        is_slow = bool(hypothesis.causes) and self.is_stretch
        if is_slow and plain.relative()[0] > _STORED_CONSTANTS:
            return plain, None
        definitions = [suspect.definition for suspect in self.suspects()]
        if any(has_floats(value) for definition in definitions for value in definition.arguments.values()):
            rounded = self.against(self.expected(hypothesis.but(rounded_arguments=True)))
            if rounded.passes:
                return rounded, None
        if is_slow or not isinstance(expected, Bounded):
            return plain, None
        kinked = any(isinstance(definition, Op) and definition.has_kinks for definition in definitions)
        if kinked and (between := self.against(self._between_sides(hypothesis, expected))).passes:
            return between, "takes another valid value at a kink"
        nearest = self.tie(hypothesis) if self.tie and not hypothesis.distortion else None
        if nearest is not None and (tied := self.against(_near(nearest, expected))).passes:
            return tied, "splits the gradient among ties in another valid way"
        if self.phase == "backward" and self.is_stretch and self._hangs_on_a_tie(hypothesis, plain):
            return AGREES, f"leaves {self.tensor} unjudged: it depends on how a tie that is not shown was broken"
        return plain, None

    def _hangs_on_a_tie(self, hypothesis: Hypothesis, plain: Measure) -> bool:
        """Whether breaking the ties in other ways moves the result about as far as it is off."""
        if not any(isinstance(each.definition, Op) and each.definition.has_ties for each in self.suspects()):
            return False
        others = (self.expected(hypothesis.but(shaken=side)).value for side in (1, -1))
        moved = max(np.linalg.norm(other - plain.expected) for other in others)
        is_a_jump = moved > _STORED_CONSTANTS * np.linalg.norm(plain.expected)
        return bool(is_a_jump and np.linalg.norm(plain.error) < 2 * moved)

    def _is_a_chain(self) -> bool:
        ops = [suspect.definition for suspect in self.suspects() if isinstance(suspect.definition, Op)]
        return len(ops) > 1 or any(isinstance(op, Recurrent) for op in ops)

    def _capped(self, expected: Bounded, hypothesis: Hypothesis) -> Bounded:
        """Along a chain, the bound can grow until anything passes. What really moves the result is then measured,
        by shaking the operands ten million times harder than rounding does."""
        size = np.abs(expected.value).max()
        if np.all(expected.bound() <= SHAKE * size) or not np.isfinite(size):
            return expected
        shaken = self.expect(hypothesis.but(shaken=1, rounded_arguments=True))
        moved = np.abs(shaken.value - expected.value).max()
        # A result that is truly zero does not move, and still holds the rounding of its terms.
        floats = [each[np.isfinite(each)] for each in self.operands() if each.dtype.kind == "f"]
        terms = max((np.abs(each).max(initial=0) for each in floats), default=0)
        # A table of constants that the framework keeps in float32 is further off than the shaking.
        harder = max(float(np.finfo(expected.xp.constants).eps) / 2 / SHAKE, 1)
        cap = 4 * harder * (moved + SHAKE * size) + _CANCELLED * terms
        return expected.xp.make(expected.value, np.fmin(expected.bound(), cap))

    def _between_sides(self, hypothesis: Hypothesis, expected: Bounded) -> Bounded:
        sides = [expected, *(self.expected(hypothesis.but(nudge=side)) for side in (-1, 1))]
        values = np.stack([side.value for side in sides])
        if self.phase == "backward":
            # np.clip would keep a NaN, and so pass it.
            nearest = np.fmin(np.fmax(self.got, values.min(axis=0)), values.max(axis=0))
        else:
            # Between the two sides of a jump there is no valid value.
            nearest = np.take_along_axis(values, np.abs(values - self.got).argmin(axis=0)[None], axis=0)[0]
        return expected.xp.make(nearest, np.max([side.bound() for side in sides], axis=0))


def _near(value: Array, like: Bounded) -> Bounded:
    """A split of a gradient takes a division and a sum, and may move the rounding to other elements."""
    return like.xp.make(np.asarray(value, np.float64), like.bound().max() + 2 * like.xp.unit * np.abs(value))
