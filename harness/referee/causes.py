"""Searches for the hypothesis that explains a failed check."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from harness.ops.arrays import Array
from harness.ops.definition import Variant

from . import distortions, half_causes
from .bounded import Bounded
from .bounded.array import value_of
from .changes import (
    MOST_LAYERS_TRIED_ALONE,
    float_arguments,
    other_arguments,
    other_definitions,
    scopes_of,
    variants_of,
    with_argument,
)
from .checks import DOES_NOT_APPLY, Check
from .exemptions import judged, without_undefined
from .fitting import fit, roundings
from .hypotheses import TRUTH, Cause, Distortion, Hypothesis, MathsChange
from .measure import MANY, Measure

OVERFLOW = Cause("overflow", "an intermediate value overflows")
_FEWEST_VALUES = 3
"""Fewer values than this fit any free number, so then only a round one counts."""
_ROUND_DIGITS = 2
_HARDLY_CLOSER = 0.9
_MOST_RELATED = 12
_MOST_TRIED_IN_THREES = 10


def tried(check: Check, hypothesis: Hypothesis, thorough: bool = False) -> Measure | None:
    """The measure under a hypothesis, or None if its maths cannot be applied to these operands."""
    try:
        return judged(check, hypothesis, thorough or hypothesis == TRUTH)
    except DOES_NOT_APPLY:
        return None


def fits(check: Check, hypothesis: Hypothesis, thorough: bool = False) -> bool:
    measured = tried(check, hypothesis, thorough)
    return measured is not None and measured.passes


def fits_a_variant(check: Check, base: Hypothesis = TRUTH) -> bool:
    return any(fits(check, base.adding(change)) for change in variants_of(check))


def diagnose(check: Check, related: Sequence[Check], bases: Sequence[Hypothesis]) -> Hypothesis | None:
    """Of the hypotheses that fit a check, the first that also fits the most of the `related` checks.

    `bases` have explained other tensors; a second difference may sit on top of one of them.
    """
    if check.is_stretch and check.got is None:
        return next(plain_distortions(check))
    related = related[:_MOST_RELATED]
    for other in related:
        with contextlib.suppress(*DOES_NOT_APPLY):
            without_undefined(other, TRUTH)
    # Only when asked for, since it takes the slow exemptions.
    passing = functools.cache(lambda position: fits(related[position], TRUTH))
    best, best_score = None, -1
    for base in (*(base for base in bases if not base.distortion), TRUTH):
        for hypothesis in _Search(check, base, related).candidates():
            # A wide bound fits more tensors than the true cause does.
            if best and hypothesis.coarser:
                continue
            if not fits(check, hypothesis) or _is_an_empty_guess(check, hypothesis, base):
                continue
            if best and _gives_way(hypothesis, best, check, related):
                continue
            # A distortion is a claim about the spoiled tensors alone.
            score = sum(
                (hypothesis.distortion is not None and passing(position)) or fits(other, hypothesis)
                for position, other in enumerate(related)
            )
            if score > best_score:
                best, best_score = hypothesis, score
            # Fixed maths that fit many different values are no coincidence, whatever else is wrong in a stretch.
            if score == len(related) or (check.is_stretch and _is_ample(check, hypothesis)):
                return best and without_spare_changes(check, best)
    return best and without_spare_changes(check, best)


def _gives_way(guess: Hypothesis, best: Hypothesis, check: Check, related: Sequence[Check]) -> bool:
    """Whether the variants that were found are the better cause, though they do not fit every related tensor."""
    if best.distortion or not best.changes or not all(change.variant for change in best.changes):
        return False
    unfitted = [other for other in related if not fits(other, best)]
    if guess.distortion and check.phase == "update":
        # An optimizer has other kernels for other parameters, such as sparse ones.
        unfitted = [other for other in unfitted if other.node == check.node or not fits(other, TRUTH)]
    elif not any(cause.fitted for cause in guess.causes):
        return False
    # One more variant may show only in another tensor.
    return all(fits_a_variant(other, best) for other in unfitted)


def _is_an_empty_guess(check: Check, hypothesis: Hypothesis, base: Hypothesis) -> bool:
    """Another argument or op explains nothing if it fits only by NaN, by having no bound, or as another dtype."""
    if all(change.variant or change in base.changes for change in hypothesis.changes):
        return False
    guessed, due = _expected(check, hypothesis), _expected(check, base)
    if not isinstance(guessed, Bounded) or not isinstance(due, Bounded):
        return isinstance(guessed, Bounded)
    wrong = check.against(due)
    stated = np.isfinite(guessed.value) & np.isfinite(guessed.bound())
    return wrong.error is not None and not np.any(stated & (wrong.error > 0))


def _is_ample(check: Check, hypothesis: Hypothesis) -> bool:
    return not any(cause.fitted for cause in hypothesis.causes) and np.unique(check.got).size >= MANY


def rivals(check: Check, why: Hypothesis, related: Sequence[Check]) -> list[Hypothesis]:
    """Other variants that these values cannot tell from the one that was found."""
    if len(why.causes) != 1 or not why.changes or check.is_stretch:
        return []
    explained = [check, *(other for other in related[:_MOST_RELATED] if fits(other, why))]
    others = [TRUTH.adding(change) for change in variants_of(check)]
    others = [other for other in others if other.causes != why.causes and other.changes[0].layer is None]
    return [other for other in others if all(fits(each, other) for each in explained)]


def without_spare_changes(check: Check, hypothesis: Hypothesis) -> Hypothesis:
    needed = hypothesis
    for change in hypothesis.changes if len(hypothesis.causes) > 1 else ():
        fewer = needed.but(changes=tuple(other for other in needed.changes if other != change))
        if fits(check, fewer):
            needed = fewer
    return needed


def plain_distortions(check: Check, base: Hypothesis = TRUTH) -> Iterator[Hypothesis]:
    """The distortions that have no free number."""
    return (base.but(distortion=distortion) for distortion in _plain_distortions(check, base))


def _plain_distortions(check: Check, base: Hypothesis) -> Iterator[Distortion]:
    expected = None if check.got is None else _expected(check, base)
    yield from distortions.misplaced_nans(check, expected)
    yield from distortions.absent(check)
    yield from (slip for slip in check.slips() if isinstance(slip, Distortion))
    if expected is not None:
        yield from distortions.rearrangements(check, expected)
        yield from distortions.narrow_results(check)
        yield from half_causes.truncations(check, check.against(expected))


def _expected(check: Check, hypothesis: Hypothesis) -> Array:
    try:
        return check.expected(hypothesis)
    except DOES_NOT_APPLY:
        return None


def _in_whole_families(base: Hypothesis, variants: Sequence[MathsChange]) -> Iterator[Hypothesis]:
    """Related ops, such as `max` and `min`, often share their code, and so a fault. A stretch may hold several."""
    families: dict[Variant | None, list[MathsChange]] = {}
    for change in (change for change in variants if change.layer is None):
        families.setdefault(change.variant, []).append(change)
    yield from (functools.reduce(Hypothesis.adding, each, base) for each in families.values() if len(each) > 1)


class _Search:
    def __init__(self, check: Check, base: Hypothesis, related: Sequence[Check]) -> None:
        self._check, self._base, self._related = check, base, related
        self._measure = tried(check, base)
        self._scopes = scopes_of(check.suspects())

    def candidates(self) -> Iterator[Hypothesis]:
        """Fixed maths first, then what has a free number, then the far-fetched."""
        check, base = self._check, self._base
        variants = variants_of(check)
        # In half precision, other maths may fit merely by a wider bound.
        alike = [change for change in variants if self._comes_no_closer(base.adding(change))]
        yield from (base.adding(change) for change in variants if change not in alike)
        yield from _in_whole_families(base, variants)
        # Where the case's own formula overflows, any variant of it would fit by having no bound.
        overflowing = base.but(overflows=True, underflows=check.phase == "update", own_cause=OVERFLOW)
        out_of_range = [*half_causes.underflows(check, base), overflowing]
        if (
            self._measure
            and self._measure.error is not None
            and (not check.is_stretch or self._measure.ratio == np.inf)
        ):
            if not fits(check, overflowing):
                yield from (base.adding(change).but(overflows=True) for change in variants if change not in alike)
            elif not np.any(np.nan_to_num(check.got, posinf=0, neginf=0)):
                yield from out_of_range
        if check.is_half and self._looks_out_of_range():
            # Half precision leaves its range easily, and any guess with a wide bound would fit that too.
            yield from out_of_range
        if check.got is not None and check.got.dtype.kind == "i" and check.is_stretch:
            # A few indices fit almost any change to the layers before them.
            return
        if check.got is not None and check.got.dtype == bool and self._scopes:
            # A few truth values fit almost any change of an argument.
            yield from (base.adding(change) for scope in self._scopes for change in other_definitions(*scope))
            return
        yield from (slip.but(changes=base.changes) for slip in check.slips() if isinstance(slip, Hypothesis))
        others = (base.adding(change) for scope in self._scopes for change in other_arguments(*scope))
        yield from itertools.filterfalse(self._comes_no_closer, itertools.chain(others, plain_distortions(check, base)))
        is_small = len({definition.name for definition, _ in self._scopes}) <= 2
        pairs = (base.adding(first).adding(second) for first, second in itertools.combinations(variants, 2))
        # A number would fit what a second variant leaves. On a stretch, pairs are too slow to come first.
        if is_small and not check.is_stretch:
            yield from pairs
            yield from self._several(variants)
        has_errors = self._measure and self._measure.error is not None and check.got.dtype.kind == "f"
        coarser = (
            list(half_causes.coarser_arithmetic(check, base, self._measure)) if self._measure and has_errors else []
        )
        # A sum of equal terms that has stalled is also some factor of the right one.
        # And under a wide allowance, some number fits a lone element that is off.
        is_vague = bool(coarser) and (self._has_few_values() or self._has_few_misses())
        if has_errors and not (is_vague and any(fits(check, each) for each in coarser)):
            yield from self._with_a_number()
        yield from coarser
        yield from out_of_range
        yield from map(base.adding, alike)
        for dtype in distortions.narrower_types(check):
            yield base.but(narrowed=dtype.bits, own_cause=distortions.precision_cause(dtype))
        if is_small and check.is_stretch:
            yield from pairs
        if len(check.suspects()) <= MOST_LAYERS_TRIED_ALONE and check.phase != "backward":
            yield from (base.adding(change) for scope in self._scopes for change in other_definitions(*scope))

    def _comes_no_closer(self, hypothesis: Hypothesis) -> bool:
        wrong = self._measure
        if not self._check.is_half or self._check.is_stretch or wrong is None or wrong.error is None:
            return False
        other, where = value_of(_expected(self._check, hypothesis)), wrong.doubtful()
        if np.shape(other) != where.shape:
            return False
        left, before = (np.abs(wrong.got - each)[where].sum() for each in (other, wrong.expected))
        return bool(np.inf > left > _HARDLY_CLOSER * before)

    def _looks_out_of_range(self) -> bool:
        """An update that is divided by an infinity is zero."""
        if (wrong := self._measure) is None or wrong.error is None:
            return False
        return wrong.ratio == np.inf or (self._check.phase == "update" and not np.any(wrong.got[wrong.doubtful()]))

    def _has_few_misses(self) -> bool:
        assert self._measure
        return self._measure.outside() < _FEWEST_VALUES

    def _has_few_values(self) -> bool:
        assert self._measure
        got = self._measure.got
        return np.unique(got).size < MANY or np.unique(got[self._measure.doubtful()]).size <= _FEWEST_VALUES

    def _several(self, variants: Sequence[MathsChange]) -> Iterator[Hypothesis]:
        """Of the variants that matter on these operands: one with a slip on top, or three at once."""
        check, base = self._check, self._base
        due = value_of(_expected(check, base))
        outcomes = ((change, value_of(_expected(check, base.adding(change)))) for change in variants)
        active = [change for change, outcome in outcomes if outcome is not None and not _same(outcome, due)]
        partial = [hypothesis for hypothesis in map(base.adding, active) if not fits(check, hypothesis)]
        for slip in check.slips():
            if isinstance(slip, Distortion):
                yield from (hypothesis.but(distortion=slip) for hypothesis in partial)
        if len(active) <= _MOST_TRIED_IN_THREES:
            yield from (base.but(changes=base.changes + three) for three in itertools.combinations(active, 3))

    def _with_a_number(self) -> Iterator[Hypothesis]:
        check, base = self._check, self._base
        for definition, layer in self._scopes:
            for name, position, value in float_arguments(definition):
                having = functools.partial(with_argument, base, definition, layer, name, position)
                starts = [value, 0.0, 1 - value, *((value or 1e-4) * 10.0**power for power in range(-5, 7))]
                yield from self._fitted(having, starts, value)
        yield from self._fitted(lambda number: base.but(distortion=distortions.factor(check, number)), [1.0], 1.0)
        yield from self._fitted(lambda number: base.but(distortion=distortions.offset(check, number)), [1e-3], 0.0)

    def _fitted(self, having: Callable[[float], Hypothesis], starts: list[float], usual: float) -> Iterator[Hypothesis]:
        check, measured = self._check, self._measure
        assert measured

        def measure_at(number: float) -> Measure | None:
            try:
                return check.against(check.expected(having(number)))
            except DOES_NOT_APPLY:
                return None

        # Elements that should be exactly zero have no allowance to speak of, and would outweigh the rest.
        scale = np.maximum(measured.allowance, np.nan_to_num(measured.error, posinf=0) * 1e-6)
        number = fit(measure_at, starts, 1 / scale)
        if number is None or not fits(check, having(number)):
            return
        # In half precision, the extra rounding that comes with the number may be all that fits.
        if check.is_half and fits(check, having(usual)):
            return
        spoiled = [other for other in self._related if other.got is not None and not fits(other, TRUTH)]
        explained = [check, *(other for other in spoiled if _comes_close(other, having(number)))]
        telling = sum(np.count_nonzero(np.unique(each.got)) for each in explained) >= _FEWEST_VALUES
        near = [each for each in dict.fromkeys(roundings(number, usual)) if each != usual]
        for held_to in (explained, [check]):
            rounded = next((each for each in near if all(fits(other, having(each)) for other in held_to)), None)
            if rounded is not None:
                if telling or (_is_round(rounded, usual) and not half_causes.may_have_drifted(check)):
                    yield having(rounded)
                return


def _same(first: Array, second: Array) -> bool:
    return second is not None and np.array_equal(first, second, equal_nan=True)


def _comes_close(check: Check, hypothesis: Hypothesis) -> bool:
    """Whether most of the error goes. A number that was fitted to one value is too rough to remove it all."""
    measured, plain = tried(check, hypothesis), tried(check, TRUTH)
    return measured is not None and plain is not None and (measured.passes or measured.ratio < plain.ratio / 8)


def _is_round(number: float, usual: float) -> bool:
    return any(float(f"{value:.{_ROUND_DIGITS}g}") == float(f"{value:.9g}") for value in (number, number - usual))
