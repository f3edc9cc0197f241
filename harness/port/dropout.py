"""Where masks cannot be shared, dropout is switched off. This compares the rates that each side applies, and where.

Two places are equivalent if a mask would move the loss alike at both, as before and after a ReLU or a reshape.
"""

import difflib
import itertools
import math
from collections import Counter
from collections.abc import Iterator

from harness.results import Finding

from .layers import Dropout
from .wording import both, node_name

_CLOSE = 1e-3
"""Another place changes the effect by about its own size, and rounding by far less than this."""


def dropout_findings(
    step: int, reference: list[Dropout], port: list[Dropout], is_otherwise_right: bool, modes: str | None
) -> Iterator[Finding]:
    """Any other difference changes the effects too, so places are judged only if there is none.

    `modes` says so if only one side is in train mode.
    """
    ours, theirs = _with_other_effects(reference, port)
    if not (ours or theirs):
        return
    is_extra = is_otherwise_right and not (ours and theirs) and all(event.effect for event in ours + theirs)
    if is_extra or not _has_same_rates(reference, port):
        for one, other in _unmatched(ours, theirs):
            applied = [event.description if event else "none" for event in (one, other)]
            cause = f"the reference applies {applied[0]}, but the port {applied[1]}"
            yield _finding(step, one, other, modes or cause, "settings")
    elif is_otherwise_right:
        for one, other in _misplaced(ours, theirs):
            cause = f"the reference applies it to {_operand(one)}, and the port to {_operand(other)}"
            yield _finding(step, one, other, f"the rate is the same, but not the place: {cause}", None)


def _finding(step: int, ours: Dropout | None, theirs: Dropout | None, cause: str, variant: str | None) -> Finding:
    events = {side: event for side, event in (("reference", ours), ("port", theirs)) if event}
    places = " and ".join(f"the {side}'s {node_name(event.layer)}" for side, event in events.items())
    if ours and theirs and ours.layer.path == theirs.layer.path:
        places = both(ours.layer, theirs.layer)
    node = node_name(list(events.values())[-1].layer)
    message = f"Dropout differs at {places}: {cause}."
    return Finding(
        step=step,
        node=node,
        op="dropout",
        phase="forward",
        tensor=node,
        message=message,
        cause=cause,
        variant=variant,
        check="maths",
        source=theirs.line if theirs else None,
        other_source=ours.line if ours else None,
    )


def _operand(event: Dropout) -> str:
    if event.effect == 0:
        return "a tensor that it does not go on to use"
    if event.after is None:
        return "a tensor before the first layer"
    return f"{'the output of' if event.takes_output else 'a tensor computed after'} {node_name(event.after)}"


def _with_other_effects(reference: list[Dropout], port: list[Dropout]) -> tuple[list[Dropout], list[Dropout]]:
    """What is left of each side once those with the same rate and effect are taken out."""
    ours, theirs = list[Dropout](), list(port)
    # An effect that is zero but for rounding.
    slack = 1e-9 * max((event.effect or 0 for event in reference), default=0)

    def are_alike(these: list[Dropout], those: list[Dropout]) -> bool:
        effects = [[event.effect for event in events if event.effect is not None] for events in (these, those)]
        if not (these and those) or list(map(len, effects)) != [len(these), len(those)]:
            return False
        # The masks are independent, so one dropout of a joined tensor is as good as one of each part.
        totals = [math.hypot(*each) for each in effects]
        return not abs(totals[0] - totals[1]) > _CLOSE * totals[0] + slack

    for event in reference:
        if twin := next((other for other in _of(event.description, theirs) if are_alike([event], [other])), None):
            theirs.remove(twin)
        else:
            ours.append(event)
    for description in dict.fromkeys(event.description for event in ours):
        # An effect of zero, as before a layer that starts at zero, says nothing about the number of dropouts.
        these, those = ([event for event in _of(description, events) if event.effect] for events in (ours, theirs))
        if are_alike(these, those):
            ours, theirs = ([event for event in events if event not in these + those] for events in (ours, theirs))
    return ours, theirs


def _of(description: str, events: list[Dropout]) -> list[Dropout]:
    return [event for event in events if event.description == description]


def _misplaced(ours: list[Dropout], theirs: list[Dropout]) -> Iterator[tuple[Dropout, Dropout]]:
    for description in dict.fromkeys(event.description for event in ours):
        these, those = _of(description, ours), _of(description, theirs)
        # A dropout inside a fused kernel shows no effect, so only the order says which one it stands for.
        if len(these) == len(those) or all(event.effect is not None for event in these + those):
            pairs = zip(these, those, strict=False)
            yield from ((one, other) for one, other in pairs if None not in (one.effect, other.effect))


def _has_same_rates(ours: list[Dropout], theirs: list[Dropout]) -> bool:
    by_call = [Counter(event.description for event in events) for events in (ours, theirs)]
    # One side may call a layer once where the other calls it in a loop.
    distinct = [{(event.description, event.layer) for event in events} for events in (ours, theirs)]
    by_layer = [Counter(description for description, _ in events) for events in distinct]
    return by_call[0] == by_call[1] or by_layer[0] == by_layer[1]


def _unmatched(ours: list[Dropout], theirs: list[Dropout]) -> list[tuple[Dropout | None, Dropout | None]]:
    """The applications left over: by layer where the two sides share names, then in order."""
    ours, theirs = _left_over(ours, theirs, by_path=True)
    if len(ours) != len(theirs):
        ours, theirs = _left_over(ours, theirs, by_path=False)
    pairs = itertools.zip_longest(ours, theirs)
    return [(one, other) for one, other in pairs if not (one and other and one.description == other.description)]


def _left_over(ours: list[Dropout], theirs: list[Dropout], by_path: bool) -> tuple[list[Dropout], list[Dropout]]:
    keys = [[(event.description, event.layer.path * by_path) for event in events] for events in (ours, theirs)]
    matcher = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False)
    changes = [change for change in matcher.get_opcodes() if change[0] != "equal"]
    return (
        [event for _, start, end, _, _ in changes for event in ours[start:end]],
        [event for _, _, _, start, end in changes for event in theirs[start:end]],
    )
