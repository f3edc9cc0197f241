"""A check is one recorded tensor, and the way to compute what it should be under any hypothesis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array
from harness.ops.definition import Definition
from harness.ops.dtypes import Dtype
from harness.ops.recurrent import Recurrent
from harness.results import Phase, Reason

from .bounded import Bounded
from .hypotheses import SHAKE, Cause, Distortion, Hypothesis
from .measure import Measure, measure

GIVEN = ("input", "init", "load")
"""The ops of the checks that a step began with the right batch and weights."""
DOES_NOT_APPLY = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
"""What other maths may raise on operands that they were not made for."""
_CANCELLED = 2.0**-38
"""What float64 may leave of terms that cancel, with room for 2^15 of them."""


@dataclass(frozen=True)
class Suspect:
    """A use of a definition that a check's value passes through."""

    node: str
    layer: str
    definition: Definition


@dataclass(frozen=True)
class Problem:
    text: str
    cause: Cause


def dtype_problem(got: Array, due: str) -> Problem | None:
    if got is None or got.dtype == due:
        return None
    return Problem(f"is {got.dtype}, expected {due}", Cause("dtype", "the dtype is wrong"))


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
    problem: Problem | None = None
    """What is wrong whatever the values are."""
    subject: str | None = None
    """What a sentence calls it, if not `tensor`."""
    storage: Dtype | None = None
    """The dtype that it is rounded to at the end, if that is narrower than its arithmetic."""
    widen: float = 1
    follows_a_fault: bool = False
    """In a run without recording: its value passes through a finding that the referee cannot compute."""
    recorded: Array = None
    """Then what the recorded run gave, if that began from the same weights."""
    undefined: dict[Reason, Array] = field(default_factory=dict, init=False, compare=False)
    """The elements that have been found to have no right value."""

    @property
    def key(self) -> tuple[Phase, str, str]:
        return self.phase, self.node, self.tensor

    @property
    def is_stretch(self) -> bool:
        """Whether its value passes through several layers, which makes each hypothesis slow to try."""
        return self.phase != "update" and len({suspect.layer for suspect in self.suspects()}) > 1

    @property
    def ops(self) -> list[Op]:
        return [suspect.definition for suspect in self.suspects() if isinstance(suspect.definition, Op)]

    @property
    def is_chain(self) -> bool:
        """Whether its value passes through results that the run does not show."""
        return len(ops := self.ops) > 1 or any(isinstance(op, Recurrent) for op in ops)

    def expected(self, hypothesis: Hypothesis) -> Array:
        maths = hypothesis.but(distortion=None) if hypothesis.distortion else hypothesis
        expected = self.expect(maths)
        if isinstance(expected, Bounded) and not expected.xp.dtype.wider and self.is_chain:
            expected = self._capped(expected, maths)
        if hypothesis.distortion and hypothesis.distortion.target == self.op and expected is not None:
            return hypothesis.distortion.apply(expected)
        return expected

    def against(self, expected: Array) -> Measure:
        measured = measure(self.got, expected, self.storage)
        for reason, covered in self.undefined.items() if measured.error is not None else ():
            measured = measured.without(reason, covered)
        return measured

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
