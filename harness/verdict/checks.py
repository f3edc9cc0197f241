"""A check is one recorded tensor, and the way to compute what it should be under any hypothesis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array
from harness.ops.definition import Definition
from harness.results import Phase

from .bounded import Bounded
from .hypotheses import Distortion, Hypothesis, has_floats
from .measure import Measure, measure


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

    def expected(self, hypothesis: Hypothesis) -> Array:
        expected = self.expect(hypothesis.but(distortion=None) if hypothesis.distortion else hypothesis)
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
        definitions = [suspect.definition for suspect in self.suspects()]
        if any(has_floats(value) for definition in definitions for value in definition.arguments.values()):
            rounded = self.against(self.expected(hypothesis.but(rounded_arguments=True)))
            if rounded.passes:
                return rounded, None
        if not isinstance(expected, Bounded):
            return plain, None
        kinked = any(isinstance(definition, Op) and definition.has_kinks for definition in definitions)
        if kinked and (between := self.against(self._between_sides(hypothesis, expected))).passes:
            return between, "takes another valid value at a kink"
        nearest = self.tie(hypothesis) if self.tie and not hypothesis.distortion else None
        if nearest is not None and (tied := self.against(_near(nearest, expected))).passes:
            return tied, "splits the gradient among ties in another valid way"
        return plain, None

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
    return like.xp.make(value, like.bound().max() + 2 * like.xp.unit * np.abs(value))
