"""A check is one recorded tensor, and the way to compute what it should be under any hypothesis."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.ops import Op
from harness.ops.arrays import Array
from harness.ops.definition import Definition
from harness.ops.dtypes import FLOAT32, Dtype
from harness.ops.recurrent import Recurrent
from harness.results import Phase, Reason

from .bounded import Bounded
from .chains import jittered_cap, shaken_cap
from .coarser import coarser_result
from .hypotheses import TRUTH, Cause, Distortion, Hypothesis
from .measure import Measure, measure

GIVEN = ("input", "init", "load")
"""The ops of the checks that a step began with the right batch and weights."""
DOES_NOT_APPLY = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
"""What other maths may raise on operands that they were not made for."""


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


_numpy_dtype = functools.cache(np.dtype)


def dtype_problem(got: Array, due: str) -> Problem | None:
    if got is None or got.dtype == _numpy_dtype(due):
        return None
    return Problem(f"is {got.dtype}, expected {due}", Cause("dtype", "the dtype is wrong"))


# Not frozen, which would make each field as slow to set as a small array is to check.
@dataclass(slots=True)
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
    """The valid output or subgradient nearest to `got`, where the op has ties."""
    selected: Callable[[], Array] | None = None
    """What it should be, in its own dtype, if its op only selects. None where that cannot be said."""
    noise: Callable[[bool], float] = lambda in_order: np.inf
    """How far its value moves when every node on the way to it is jittered."""
    may_be_deep: bool = False
    """Whether its step has a recurrent op, or a node that was not seen. Most have neither, which saves looking."""
    makes_nan: Callable[[], bool] = lambda: False
    """Whether a node on the way to it has made a NaN or an infinity of finite operands."""
    passes_half: Callable[[], bool] = lambda: False
    passes_narrower: Callable[[], bool] = lambda: False
    """Whether a node on the way to it stores less than float64."""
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
    settled: dict[Hypothesis, Measure] = field(default_factory=dict, init=False, compare=False)
    """Measures that took the slow exemptions, which a search for another tensor's cause asks for again."""
    _caps: dict[bool, float] = field(default_factory=dict, init=False, compare=False)

    @property
    def key(self) -> tuple[Phase, str, str]:
        return self.phase, self.node, self.tensor

    @property
    def is_half(self) -> bool:
        """Whether it is stored in half precision, or computed by a node that stores so."""
        return bool(self.storage and self.storage.is_half) or self.passes_half()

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

    @property
    def has_large_operands(self) -> bool:
        """Whether the cube of a finite one leaves float32."""
        floats = (np.abs(operand) for operand in self.operands() if operand.dtype.kind == "f")
        return any(np.any((size > np.cbrt(1 / FLOAT32.smallest)) & (size < np.inf)) for size in floats)

    def expected(self, hypothesis: Hypothesis) -> Array:
        maths = hypothesis.but(distortion=None) if hypothesis.distortion else hypothesis
        expected = coarser_result(self.expect, maths, self.against) if maths.coarser else self.expect(maths)
        if isinstance(expected, Bounded) and (self.may_be_deep or not expected.xp.dtype.wider) and self.is_chain:
            bound = np.fmin(expected.bound(), self._cap(expected, maths))
            if (maths.overflows or maths.cubes) and self.has_large_operands:
                bound = np.where(np.isfinite(expected.bound()), bound, np.inf)
            expected = expected.xp.make(expected.value, bound)
        if hypothesis.distortion and hypothesis.distortion.target == self.op and expected is not None:
            return hypothesis.distortion.apply(expected)
        return expected

    def against(self, expected: Array) -> Measure:
        measured = measure(self.got, expected, self.storage, self.slack)
        for reason, covered in self.undefined.items() if measured.error is not None else ():
            measured = measured.without(reason, covered)
        return measured

    def _cap(self, expected: Bounded, hypothesis: Hypothesis) -> Array:
        if not expected.xp.dtype.wider and not self.passes_narrower():
            return shaken_cap(expected, self.expect, hypothesis, self.operands)
        if (in_order := hypothesis.in_order) not in self._caps:
            truth = self.expect(TRUTH.but(in_order=in_order))
            self._caps[in_order] = (
                np.inf if truth is None else jittered_cap(truth, self.got, lambda: self.noise(in_order))
            )
        return self._caps[in_order]
