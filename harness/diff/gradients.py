"""Compares the gradients of a step, and if they differ, finds the first stage that does."""

import math

from harness.compare.sizes import relative
from harness.results import Finding
from parity_recorder.meeting.events import Clip, Sketch, Update

from .data import data_finding, offer_excuses
from .draws import random_finding
from .loop import common_factor, loop_finding, loss_factor
from .passes import Passes
from .rounding import SINGLE, Compared, distance
from .start import tied_finding
from .step import SIDES, Step, matches_of, named, sites_of

_STATED = ("settings", "argument")
"""Causes that are read from the two programs, and so hold whatever has been rounded."""
_FITTED = (
    "formula",
    "attention_scale",
    "attention_mask",
    "clipping",
    "labels",
    "loss_denominator",
    "rotary_base",
    "extra_term",
)
"""Causes that are fitted to the numbers, and that float32's rounding cannot feign."""
_CLIP_EPSILON = 1e-6
"""PyTorch adds it to the norm that it divides by. Paddle does not, and a clip that is written by hand may not."""


def unclipped(update: Update) -> Sketch | None:
    return update.clip.gradient if update.clip else update.gradient


def gradient_finding(step: Step) -> Finding | None:
    offer_excuses(step)
    taken, before = (step.compared(pick, or_zero=True) for pick in (lambda each: each.gradient, unclipped))
    clips = _clips(step)
    _offer_clip_epsilon(step, taken, clips)
    if finding := _slight_slip(step, taken, before):
        return finding
    agree = not step.rounding.wrong(taken)
    if agree and step.rounding.level > 1e-4 and (finding := data_finding(step) or random_finding(step)):
        return finding
    if agree and (clips[0] is None or clips[1] is None):
        return None
    # A limit that has not been reached yet is still another training, and so is a factor that clipping hides.
    if agree and clips[0] and clips[1] and clips[0].kind == clips[1].kind:
        ratio = clips[0].limit / clips[1].limit if clips[1].limit else 1.0
        if step.rounding.fits([each.scaled(1, ratio) for each in before]):
            return None
    return _clipping_finding(step, taken, before, clips) or _explained(step, before)


def _slight_slip(step: Step, taken: list[Compared], before: list[Compared]) -> Finding | None:
    """A difference that a rounding in the shadows could explain counts if it has another cause."""
    rounding = step.rounding
    if max(rounding.ratios(taken, rounding.level), default=0) <= 1:
        return None
    is_slight = rounding.fits(taken)
    is_excused = any(max(rounding.ratios(taken, each.level)) <= 1 for each in rounding.excuses.values())
    if not is_slight and not is_excused:
        return None
    finding = _passes(step, before).forward_finding()
    if finding and (finding.variant in _STATED or (is_slight and finding.variant in _FITTED)):
        return finding
    if not is_excused and max(rounding.units) >= SINGLE:
        source = finding.source if finding else None
        rounding.offer(SINGLE, "The two differ as by a constant that one stores in float32", source)
    return None


def _clips(step: Step) -> tuple[Clip | None, Clip | None]:
    ours, theirs = (
        next((each.clip for each in side.ranks[0].updates.values() if each.clip), None) for side in step.sides
    )
    return ours, theirs


def _offer_clip_epsilon(step: Step, taken: list[Compared], clips: tuple[Clip | None, Clip | None]) -> None:
    limit = next((clip.limit for clip in clips if clip and clip.kind == "norm"), None)
    frameworks = {side.recording.summary.framework for side in step.sides}
    if limit and (None in clips or len(frameworks) > 1) and 0 < distance(taken) < 2 * _CLIP_EPSILON / limit + 1e-5:
        factor = common_factor(step, taken)
        if factor and 1e-9 < abs(factor - 1) <= 2 * _CLIP_EPSILON / limit:
            reason = f"Only one side adds {_CLIP_EPSILON:g} to the norm that it clips by"
            step.rounding.offer(max(abs(factor - 1), SINGLE), reason, clips[1].site.source if clips[1] else None)


def _clipping_finding(
    step: Step, taken: list[Compared], before: list[Compared], clips: tuple[Clip | None, Clip | None]
) -> Finding | None:
    if not any(clips):
        return None
    sites = sites_of(*clips)
    size = distance(taken)
    what = (
        f"the gradients differ by {relative(size, 'their size')} after it"
        if size > 1e-9
        else "it has not had an effect yet"
    )
    factor = common_factor(step, before)
    for side, clip in ((at, clips[at]) for at in (1, 0)):
        if clip is None:
            continue
        own, passes = factor and (factor if side else 1 / factor), step.sides[side].ranks[0].passes
        if own and own >= 32 and size > 1e-3 and (any(each.scale > 1 for each in passes) or _is_power_of_two(own)):
            scale = passes[-1].scale if passes and passes[-1].scale > 1 else own
            cause = (
                f"{SIDES[side]} clips before unscaling, while its gradients still have the loss scale of {scale:.6g}"
            )
            return step.finding("clipping", "clipped_before_unscaling", what, cause, sites)
        if 0 < clip.after_passes < len(passes) and not data_finding(step) and not Passes(step).loss_gap():
            cause = f"{SIDES[side]} clips after each micro-batch, before all of them are added up"
            return step.finding("clipping", "clipped_each_micro_batch", what, cause, sites)
    if step.rounding.wrong(before):
        return None
    if clips[0] is None or clips[1] is None:
        return step.finding("clipping", "clipped_on_one_side", what, f"only {SIDES[clips[0] is None]} clips", sites)
    if (clips[0].kind, clips[0].limit) != (clips[1].kind, clips[1].limit):
        limits = [f"the {clip.kind} at {clip.limit:.6g}" for clip in (clips[0], clips[1])]
        cause = f"the reference clips {limits[0]}, and the other run {limits[1]}"
        return step.finding("clipping", "other_clip", what, cause, sites)
    wrong = matches_of(step.rounding.wrong(taken))
    cause = "they are equal before it, so the norm is of another kind or over other weights, or they change afterwards"
    return step.finding("clipping", "other_clip", what, cause, sites, wrong)


def _is_power_of_two(factor: float) -> bool:
    return math.isclose(math.log2(factor), round(math.log2(factor)), abs_tol=1e-5)


def _explained(step: Step, gradients: list[Compared]) -> Finding:
    passes, wrong = _passes(step, gradients), step.rounding.wrong(gradients) or gradients
    finding = tied_finding(step, wrong) or passes.packing_finding() or data_finding(step) or random_finding(step)
    is_finite = all(each.size(side) < math.inf for each in gradients for side in (0, 1))
    finding = finding or (loop_finding(step, gradients) if is_finite else None) or passes.forward_finding()
    finding = finding or _one_sided(step, wrong) or passes.backward_finding(wrong)
    if spoiled := [SIDES[side] for side in (0, 1) if any(each.size(side) == math.inf for each in gradients)]:
        finding.message += f" The gradients of {' and of '.join(spoiled)} hold NaN or infinity."
        finding.cause, finding.variant = finding.cause or "NaN or infinity", finding.variant or "not_finite"
    return finding


def is_spoiled(step: Step) -> bool:
    """Whether neither side's gradients are finite, so that there is nothing to compare."""
    taken = step.compared(lambda each: each.gradient)
    return all(any(each.size(side) == math.inf for each in taken) for side in (0, 1))


def _passes(step: Step, gradients: list[Compared]) -> Passes:
    return Passes(step, (loss_factor(step, gradients, 0) or 1.0, loss_factor(step, gradients, 1) or 1.0))


def _one_sided(step: Step, wrong: list[Compared]) -> Finding | None:
    for side in (1, 0):
        if lacking := matches_of([each for each in wrong if not each.views[side].any()]):
            # The last of them in the forward pass is the nearest to where the gradient stops.
            lacking.sort(key=lambda match: -(step.sides[1 - side].modules[match.name(1 - side)].first_use or 0))
            if step.sides[side].update(lacking[0].name(side)) is None:
                variant, cause = "not_trained", "it is frozen, or no optimizer holds it"
            else:
                variant, cause = "no_gradient", "it is detached from the loss, or its gradient is cleared too early"
            what = f"{SIDES[side]} has no gradient for {named(lacking)}"
            return step.finding("gradients", variant, what, cause, step.use_sites(lacking[0]), lacking)
    return None
