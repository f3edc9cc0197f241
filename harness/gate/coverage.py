"""How much of a cell was judged, and whether that is less than in the baseline."""

import math
from collections.abc import Iterable, Iterator

from harness.results import CaseInfo, Count, Reason, Result, Run

_DEVIATIONS = 3


def ran(result: Result | None) -> bool:
    return result is not None and result.status not in ("skipped", "unsupported")


def is_cut_short(result: Result) -> bool:
    """Whether it crashed, hung or raised, even if that is a known difference."""
    return result.status in ("crash", "timeout", "error") or any(each.check == "fault" for each in result.findings)


def was_checked(result: Result) -> bool:
    """Whether a whole step of the cell was judged."""
    if not ran(result) or result.status == "unjudged" or (result.counts and not result.total_count.judged):
        return False
    return not is_cut_short(result) or bool(result.losses or result.digest)


def is_whole(result: Result) -> bool:
    """Whether the cell was judged to its end."""
    return was_checked(result) and not is_cut_short(result)


def parts_not_judged(results: Iterable[Result | None]) -> dict[str, list[str]]:
    """By op and optimizer: the gradients, buffers and updates that it has in these cells, and that none judged."""
    judged: dict[str, dict[str, bool]] = {}
    for result in results:
        for name, parts in result.parts.items() if result and is_whole(result) else ():
            so_far = judged.setdefault(name, {})
            so_far |= {part: is_judged or so_far.get(part, False) for part, is_judged in parts.items()}
    return {name: [part for part in parts if not parts[part]] for name, parts in judged.items()}


def unexercised_text(run: Run) -> str:
    """Such as "softmax, tanh (x.grad)". One of which nothing was judged stands alone."""
    parts = parts_not_judged(run.results)
    return ", ".join(f"{name} ({', '.join(parts[name])})" if parts.get(name) else name for name in run.unexercised)


def lost_coverage(before: Result, after: Result, old_case: CaseInfo, new_case: CaseInfo) -> Iterator[str]:
    """Each way in which `after` proves less than `before`. Both cells ran."""
    if was_checked(before) and not was_checked(after):
        yield after.reason if after.status == "unjudged" and after.reason else "no step is judged any more"
    else:
        yield from _fewer_values(before, after)
        yield from _fewer_comparisons(before, after, edited=old_case.hash != new_case.hash)
    yield from (f"`expect` no longer has {path}" for path in old_case.expect if path not in new_case.expect)
    yield from (f"{path} is newly loosened" for path in after.loosened if path not in before.loosened)
    for path, factor in new_case.loosen.items():
        if factor > old_case.loosen.get(path, math.inf):
            yield f"{path} is loosened {factor:g} times, up from {old_case.loosen[path]:g}"


def _fewer_values(before: Result, after: Result) -> Iterator[str]:
    if not after.counts:
        return
    other_bits = bool(before.digest and after.digest and before.digest != after.digest)
    for phase, old in before.counts.items():
        new = after.counts.get(phase, Count())
        if old.judged and not new.judged:
            yield f"no value of the {phase} phase is judged any more"
        elif new.judged * old.total < old.judged * new.total:
            for reason, count in new.not_judged.items():
                was = old.not_judged.get(reason, 0)
                # A case that was made smaller may keep as many such values, and a larger one their share.
                usual = was * max(1, new.total / old.total)
                # Other rounding moves some values onto a kink or a tie, and others off it, as chance would.
                chance = _DEVIATIONS * math.sqrt(usual) if other_bits and reason != Reason.LOOSENED else 0
                if count > usual + chance:
                    yield (
                        f"{count:,} of {new.total:,} {phase} values are not judged ({reason}), "
                        f"up from {was:,} of {old.total:,}"
                    )


def _fewer_comparisons(before: Result, after: Result, *, edited: bool) -> Iterator[str]:
    tolerances = {(entry.description, entry.tolerance) for entry in after.comparisons}
    described = {description for description, _ in tolerances}
    fewer = len(after.comparisons) < len(before.comparisons)
    for entry in before.comparisons:
        # A description also changes with the number of steps, so one that held may only have been reworded.
        if fewer and entry.description not in described:
            yield f"the comparison is gone: {entry.description}"
        elif edited and not entry.passed and (entry.description, entry.tolerance) not in tolerances:
            yield f"the comparison that failed was changed: {entry.description}"
