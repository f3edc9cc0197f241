"""Dropout is switched off, so compare what each side would have applied."""

import difflib
import itertools
from collections import Counter
from collections.abc import Iterator

from harness.results import Finding

from .passes import Dropout, Trace
from .settings import describe_differences, differences
from .wording import node_name


def dropout_findings(step: int, reference: Trace, port: Trace) -> Iterator[Finding]:
    if _is_same(reference.dropouts, port.dropouts):
        return
    for ours, theirs in _unmatched(reference.dropouts, port.dropouts):
        events = {side: event for side, event in (("reference", ours), ("port", theirs)) if event}
        places = " and ".join(f"the {side}'s {node_name(event.call.layer)}" for side, event in events.items())
        applied = [event.description if event else "none" for event in (ours, theirs)]
        node = node_name(list(events.values())[-1].call.layer)
        yield Finding(
            step=step,
            node=node,
            op="dropout",
            phase="forward",
            tensor=node,
            message=f"Dropout differs at {places}",
            cause=_other_modes(reference, port) or f"the reference applies {applied[0]}, but the port {applied[1]}",
            variant="settings",
        )


def _is_same(ours: list[Dropout], theirs: list[Dropout]) -> bool:
    by_call = [Counter(event.description for event in events) for events in (ours, theirs)]
    # One side may call a layer once where the other calls it in a loop.
    distinct = [{(event.description, event.call.layer) for event in events} for events in (ours, theirs)]
    by_layer = [Counter(description for description, _ in events) for events in distinct]
    return by_call[0] == by_call[1] or by_layer[0] == by_layer[1]


def _other_modes(reference: Trace, port: Trace) -> str | None:
    ours, theirs = (trace.calls[0].layer.settings if trace.calls else {} for trace in (reference, port))
    return describe_differences(ours, theirs, [name for name in differences(ours, theirs) if name == "training"])


def _unmatched(ours: list[Dropout], theirs: list[Dropout]) -> list[tuple[Dropout | None, Dropout | None]]:
    """The applications left over: by layer where the two sides share names, then in order."""
    ours, theirs = _left_over(ours, theirs, by_path=True)
    if len(ours) != len(theirs):
        ours, theirs = _left_over(ours, theirs, by_path=False)
    pairs = itertools.zip_longest(ours, theirs)
    return [(one, other) for one, other in pairs if not (one and other and one.description == other.description)]


def _left_over(ours: list[Dropout], theirs: list[Dropout], by_path: bool) -> tuple[list[Dropout], list[Dropout]]:
    keys = [[(event.description, event.call.layer.path * by_path) for event in events] for events in (ours, theirs)]
    matcher = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False)
    changes = [change for change in matcher.get_opcodes() if change[0] != "equal"]
    return (
        [event for _, start, end, _, _ in changes for event in ours[start:end]],
        [event for _, _, _, start, end in changes for event in theirs[start:end]],
    )
