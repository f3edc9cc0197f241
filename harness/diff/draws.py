"""Holds the random numbers of two steps against each other."""

from harness.results import Finding
from parity_recorder.meeting.events import Draw

from .step import SIDES, Side, Step, sites_of


def _draws(side: Side) -> list[Draw]:
    return [draw for each in side.passes for draw in each.draws]


def _digests(draws: list[Draw]) -> list[int]:
    return sorted(draw.digest for draw in draws)


def random_finding(step: Step) -> Finding | None:
    ours, theirs = both = _draws(step.sides[0]), _draws(step.sides[1])
    if _digests(ours) == _digests(theirs):
        return None
    first = [next((each for each in both[at] if each.digest not in _digests(both[1 - at])), None) for at in (0, 1)]
    sites, what = sites_of(first[0], first[1]), "the two runs draw different random numbers"
    if not (first[0] and first[1]):
        at = int(first[1] is not None)
        cause = f"only {SIDES[at]} draws here, as when dropout is off or a model is in eval mode on one side"
        if not step.rounding.has_shadow[1 - at]:
            cause = f"the compiled regions of {SIDES[1 - at]} draw their own. Switch dropout off to compare them"
        return step.finding("random numbers", "draws_on_one_side", what, cause, sites)
    frameworks = {side.recording.summary.framework for side in step.sides}
    at = 1 if step.resumed is None else step.resumed
    if len(frameworks) > 1:
        variant, cause = "other_generator", "each framework has its own generator. Switch dropout off to compare them"
    elif first[0].arguments != first[1].arguments and first[0].arguments.keys() == first[1].arguments.keys():
        values = [", ".join(f"{name}={value:.6g}" for name, value in each.arguments.items()) for each in first if each]
        variant, cause = "other_distribution", f"the reference draws with {values[0]}, the other run with {values[1]}"
    elif sorted(each.size for each in ours) != sorted(each.size for each in theirs):
        variant, cause = "other_draws", "each draws for batches of its own size. Switch dropout off to compare them"
    elif step.sides[1 - at].index and _digests(both[at]) == _digests(_draws(Side(step.sides[1 - at].recording, 0))):
        variant, cause = "random_state_lost", f"{SIDES[at]} draws those of the first step, so its random state was lost"
    elif step.resumed is not None:
        variant, cause = "random_state_lost", f"the random state of {SIDES[at]} was not restored"
    else:
        variant, cause = "other_random_state", "their random state differs, by a seed or by something drawn earlier"
    return step.finding("random numbers", variant, what, cause, sites)
