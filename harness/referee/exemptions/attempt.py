"""What a row of the table is given, and what it gives."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from harness.ops.arrays import Array
from harness.referee.checks import Check
from harness.referee.hypotheses import Hypothesis
from harness.referee.measure import Measure
from harness.results import Reason


@dataclass
class CheckAttempt:
    """A check under a hypothesis, as far as it has been settled."""

    check: Check
    hypothesis: Hypothesis
    expected: Array
    measure: Measure

    @functools.cached_property
    def floats(self) -> list[Array]:
        return [operand for operand in self.check.operands() if operand.dtype.kind == "f"]

    def has(self, kind: Callable[[Array], Array]) -> bool:
        return any(kind(operand).any() for operand in self.floats)

    def under(self, **changed: object) -> Array:
        return self.check.expected(self.hypothesis.but(**changed))

    def nearer(self, other: Array) -> Array:
        """The elements that another valid answer, or a wider bound, makes right."""
        ratios = self.check.against(other).ratios()
        return (ratios <= 1) & (2 * ratios < self.measure.ratios())


@dataclass(frozen=True)
class Exemption:
    reason: Reason
    covers: Callable[[CheckAttempt], Array]
    """A mask of the elements, or False for none."""
