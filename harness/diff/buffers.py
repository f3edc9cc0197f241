"""Compares the buffers that a training changes, such as a batch norm's running statistics."""

import math

import numpy as np

from harness.compare.sizes import relative
from harness.results import Finding, Remark

from .rounding import SINGLE, Compared, distance
from .step import SIDES, Step, matches_of, named


def buffer_finding(step: Step, remarks: dict[str, Remark]) -> Finding | None:
    """On the first rank, which is the one whose buffers a checkpoint holds."""
    kept, made = [], []
    for match in step.matches:
        both = [side.ranks[0].statistics.get(match.name(at)) for at, side in enumerate(step.sides)]
        if both[0] and both[1]:
            kept.append(Compared(match, (0, 0), (match.view(0, both[0].before), match.view(1, both[1].before))))
            made.append(Compared(match, (0, 0), (match.view(0, both[0].after), match.view(1, both[1].after))))
        elif any(both):
            what = f"only {SIDES[both[0] is None]} changes {match.name()}"
            return step.finding("buffers", "buffer_not_updated", what, None, step.use_sites(match), [match])
    wrong = step.rounding.wrong(made)
    before = {each.match: each for each in kept}
    if biased := [each for each in wrong if _is_biased_variance(step, before[each.match], each)]:
        message = "Paddle's batch norm keeps the biased variance of each batch, and PyTorch's the unbiased one."
        message += (
            f" So the values of {named(matches_of(biased))} differ, which matters in eval mode and not in training."
        )
        remarks.setdefault("running_variance", Remark(kind="running_variance", message=message, size=distance(biased)))
    if not (wrong := [each for each in wrong if not any(each is other for other in biased)]):
        return None
    matches = matches_of(wrong)
    what, momenta = (
        f"the values of {named(matches)} differ by {relative(distance(wrong), 'their size')}",
        _momenta(step, wrong[0]),
    )
    cause = None
    if momenta and not math.isclose(*momenta, rel_tol=1e-5):
        cause = f"momentum is {momenta[0]:.6g} in the reference and {momenta[1]:.6g} in the other run"
        cause += ", as the weight of the new batch"
    return step.finding("buffers", cause and "momentum", what, cause, step.use_sites(matches[0]), matches)


def _momenta(step: Step, each: Compared) -> tuple[float, float] | None:
    ours, theirs = (side.modules[each.match.name(at)].settings.get("momentum") for at, side in enumerate(step.sides))
    return None if ours is None or theirs is None else (ours, theirs)


def _is_biased_variance(step: Step, before: Compared, after: Compared) -> bool:
    """Whether what this step added is n / (n - 1) times as large in PyTorch, for one n in all channels."""
    frameworks, momenta = [side.recording.summary.framework for side in step.sides], _momenta(step, after)
    if set(frameworks) != {"torch", "paddle"} or not after.match.name().endswith("running_var") or not momenta:
        return False
    counts = [len(side.ranks[0].passes) for side in step.sides]
    added = [after.shadow(at) - (1 - momenta[at]) ** counts[at] * before.shadow(at) for at in (0, 1)]
    unbiased, biased = (added[frameworks.index(name)] for name in ("torch", "paddle"))
    factor = float(unbiased.sum() / biased.sum())
    is_one_factor = np.allclose(unbiased, factor * biased, rtol=1e-5, atol=16 * SINGLE * np.abs(after.shadow(0)).max())
    return bool(is_one_factor and 1 < factor <= 2 + 1e-5 and math.isclose(*momenta, rel_tol=1e-5))
