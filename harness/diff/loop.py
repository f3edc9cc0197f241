"""Hypotheses about the training loop: how passes, ranks and earlier steps were added up into a gradient."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from harness.compare.sizes import relative
from harness.ops.arrays import HostArray
from harness.results import Finding
from parity_recorder.events import Site
from parity_recorder.meeting.events import Pass

from .rounding import Compared, distance, norm
from .step import SIDES, Side, Step, matches_of, named


def loop_finding(step: Step, gradients: list[Compared]) -> Finding | None:
    """Each hypothesis must account for the gradients to within their rounding."""
    for hypothesis in _not_cleared, _out_of_sync, _one_factor, _weighted_otherwise:
        if finding := hypothesis(step, gradients):
            return finding
    return None


def backward_site(side: Side) -> Site | None:
    return side.passes[-1].site if side.passes else None


def _flat(arrays: Sequence[HostArray]) -> HostArray:
    return np.concatenate([each.reshape(-1) for each in arrays])


def _coefficients(parts: Sequence[Sequence[HostArray]], total: Sequence[HostArray]) -> HostArray:
    """Of the sum of shadows that is nearest to `total`."""
    columns, target = (
        np.stack([_flat([each[:, 1] for each in part]) for part in parts], 1),
        _flat([each[:, 1] for each in total]),
    )
    if not (np.isfinite(columns).all() and np.isfinite(target).all()):
        return np.full(len(parts), np.nan)
    sizes = np.linalg.norm(columns, axis=0) + 1e-300
    solution: HostArray = np.linalg.lstsq(columns / sizes, target, rcond=None)[0] / sizes
    return solution


def _fitted(
    step: Step, gradients: list[Compared], side: int, parts: Sequence[Sequence[HostArray]], origin: int
) -> HostArray | None:
    """How one side's gradients are a sum of these parts, if they are one. `origin` is the side that made the parts."""
    total = [each.views[side] for each in gradients]
    weights = _coefficients(parts, total)
    sums = [np.tensordot(weights, views, 1) for views in zip(*parts, strict=True)]
    tried = [
        Compared(each.match, each.ranks, (each.views[side], made), origins=(side, origin))
        for each, made in zip(gradients, sums, strict=True)
    ]
    return weights if np.isfinite(weights).all() and step.rounding.fits(tried) else None


def common_factor(step: Step, gradients: list[Compared]) -> float | None:
    """The other run's gradients over the reference's."""
    fitted = _fitted(step, gradients, 1, [[each.views[0] for each in gradients]], 0) if gradients else None
    return None if fitted is None or not fitted[0] else float(fitted[0])


def _out_of_sync(step: Step, gradients: list[Compared]) -> Finding | None:
    apart = []
    for side in (0, 1):
        firsts = {each.match: each.views[side] for each in reversed(gradients)}
        pairs = [
            Compared(each.match, each.ranks, (firsts[each.match], each.views[side]), origins=(side, side))
            for each in gradients
        ]
        ratios = step.rounding.ratios(pairs, step.rounding.level)
        apart.append([each for each, ratio in zip(pairs, ratios, strict=True) if ratio > 1])
    side = int(len(apart[1]) >= len(apart[0]))
    alone = [match for match in matches_of(apart[side]) if match not in matches_of(apart[1 - side])]
    if not alone:
        return None
    which = named(alone, len(matches_of(gradients)))
    what = f"the ranks of {SIDES[side]} hold different gradients of {which}"
    if which == "all weights":
        cause, sites = "they are not synchronized before the step", step.sites(backward_site)
    else:
        cause, sites = "a weight is left out of the sync between ranks", step.use_sites(alone[0])
        sites = sites[0], step.sides[1].ranks[0].reduced_at if _is_by_hand(step.sides[1]) else sites[1]
    return step.finding("gradients", "not_synchronized", what, cause, sites, alone)


def _is_by_hand(side: Side) -> bool:
    site = side.ranks[0].reduced_at
    return site is not None and site.phase != "backward"


def _one_factor(step: Step, gradients: list[Compared]) -> Finding | None:
    if (factor := common_factor(step, gradients)) is None:
        return None
    ours, theirs = (side.loss for side in step.sides)
    is_loss = ours is not None and theirs is not None and math.isclose(theirs[1], factor * ours[1], rel_tol=1e-5)
    stage = "loss" if is_loss else "gradients"
    what = f"{'the loss is' if is_loss else 'all gradients are'} {_written(factor)} times the reference's"
    sites, side, size = step.sites(backward_site), int(abs(factor) > 1), max(abs(factor), 1 / abs(factor))
    for at, is_too_large in (side, True), (1 - side, False):
        for count, variant, too_large, too_small in _divisors(step.sides[at], is_loss):
            if count > 1 and math.isclose(size, count, rel_tol=1e-4):
                if "rank" in variant and not is_loss:
                    sites = step.sites(lambda each: each.ranks[0].reduced_at or backward_site(each))
                text = (too_large if is_too_large else too_small).format(SIDES[at], f"{count:g}")
                return step.finding(stage, variant if is_too_large else "divided_twice", what, text, sites)
    if is_loss:
        return step.finding(stage, "scaled", what, "it is divided by another number", sites)
    if any(each.scale > 1 and size * 2 > each.scale**0.5 for each in step.sides[1 - side].passes):
        cause = f"{SIDES[1 - side]} shrinks them, as clipping before unscaling does"
        return step.finding("clipping", "clipped_before_unscaling", what, cause, sites)
    cause = "they are clipped or divided otherwise after the backward pass"
    return step.finding(stage, "scaled", what, cause, sites)


def _written(factor: float) -> str:
    return f"{factor:.6g}" if abs(factor - 1) > 1e-4 else f"{factor:.10g}"


def _divisors(side: Side, is_loss: bool) -> Iterator[tuple[float, str, str, str]]:
    """Each number that a gradient is divided by, and what it means to leave that out or to do it twice."""
    passes = side.ranks[0].passes
    twice = "{} divides by its {} %s twice"
    ranks = len(side.ranks), "summed_over_ranks", "{} sums over its {} ranks, and does not average", twice % "ranks"
    parts = len(passes), "summed_over_micro_batches", "{} sums its {} micro-batches, and does not average"
    both = [ranks, (*parts, twice % "micro-batches")]
    yield from both[::-1] if is_loss else both
    if passes:
        yield passes[0].scale, "not_unscaled", "{} does not divide its loss scale of {} out", "{} unscales by {} twice"
    for count in (sum(each) for each in _counts(passes) if is_loss):
        yield count, "summed_over_samples", "{} sums over its {} samples or tokens", twice % "samples or tokens"


def _not_cleared(step: Step, gradients: list[Compared]) -> Finding | None:
    left = [{name for each in side.passes for name in each.uncleared} for side in step.sides]
    wrong = matches_of(step.rounding.wrong(gradients))
    for side in (1, 0):
        if stale := [
            each for each in wrong if each.name(side) in left[side] and each.name(1 - side) not in left[1 - side]
        ]:
            which = named(stale, len(matches_of(gradients)))
            what = f"in {SIDES[side]}, the gradients of {which} still hold those of an earlier backward pass"
            sites, cause = step.sites(backward_site), "the gradients are not cleared between steps"
            return step.finding("gradients", "not_cleared", what, cause, sites, stale)
    return None


def _shares(step: Step, gradients: list[Compared], side: int) -> tuple[list[Compared], list[list[HostArray]]]:
    """The gradients of which each pass's own share is known, and those shares."""
    passes = step.sides[side].passes
    known = [
        each
        for each in gradients
        if not any(each.ranks) and any(each.match.name(side) in it.gradients for it in passes)
    ]

    def share(each: Compared, made: Pass) -> HostArray:
        sketch = made.gradients.get(each.match.name(side))
        return each.match.view(side, sketch) if sketch else np.zeros_like(each.views[side])

    return known, [[share(each, made) for each in known] for made in passes]


def loss_factor(step: Step, gradients: list[Compared], side: int) -> float | None:
    """What a side multiplies the mean over its ranks by, after its backward passes."""
    known, shares = _shares(step, gradients, side)
    if not known:
        return None
    fitted = _fitted(step, known, side, [[np.sum(views, axis=0) for views in zip(*shares, strict=True)]], side)
    return None if fitted is None else float(fitted[0]) * len(step.sides[side].ranks) * step.sides[side].passes[0].scale


def _weighted_otherwise(step: Step, gradients: list[Compared]) -> Finding | None:
    for side in (1, 0):
        known, shares = _shares(step, gradients, side)
        if not known or len(shares) < 2 or sum(each.size for each in shares[0]) < 8 * len(shares):
            continue
        ours, theirs = (_fitted(step, known, at, shares, side) for at in (0, 1))
        if ours is None or theirs is None or norm(theirs - ours) <= 1e-6 * norm(ours):
            continue
        return _weighting(step, side, (ours, theirs), distance(gradients))
    return None


def _weighting(step: Step, side: int, weights: tuple[HostArray, HostArray], size: float) -> Finding:
    """`weights` are those that each run gives to the passes of `side`."""
    passes, sites = step.sides[side].passes, step.sites(backward_site)
    is_cut = len(passes) > len(step.sides[side].ranks)
    parts, what = "micro-batches" if is_cut else "ranks", f"the gradients differ by {relative(size, 'their size')}"
    for at in (1, 0):
        if dropped := int((np.abs(weights[at]) < 1e-6 * np.abs(weights[at]).max()).sum()):
            cause = f"{dropped} of {len(passes)} {parts} do not count in {SIDES[at]}"
            cause += ", as when the gradients are cleared between them" * is_cut
            return step.finding("gradients", "micro_batches_dropped", what, cause, sites)
    ratios = weights[1] / weights[0]
    listed = ", ".join(f"{each:.3g}" for each in ratios[:8])
    what = f"the other run gives the {parts} {listed} times the reference's weight"
    for counts in _counts(passes):
        for at, product in (1, ratios * counts), (0, counts / ratios):
            if len(set(counts)) > 1 and np.allclose(product, product[0], rtol=1e-3):
                listed = ", ".join(f"{each:g}" for each in counts[:8])
                cause = f"{SIDES[at]} takes a mean of means, over {parts} with unequal token counts ({listed})"
                return step.finding("loss", "mean_of_means", what, cause, sites)
    cause = f"the {parts} are weighted otherwise, as a mean of means does when their token counts are unequal"
    return step.finding("loss", "mean_of_means", what, cause, sites)


def _counts(passes: Sequence[Pass]) -> Iterator[HostArray]:
    """What each pass's loss might be a mean over: its samples, its elements, or the tokens that are not padding."""
    for inputs in zip(*(each.inputs for each in passes), strict=False):
        for arrays in [each.values for each in inputs], [each.values[..., 1:] for each in inputs]:
            for count in len, np.size, lambda each: (each >= 0).sum(), np.count_nonzero:
                yield np.array([count(each) for each in arrays], float)
