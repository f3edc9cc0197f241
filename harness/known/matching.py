"""Holds what was seen against an entry. Whatever found it describes it in these terms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from harness.results import Phase, Status

from .difference import Difference

_SEARCH_SECONDS = 0.25
"""Of processor time, so that a busy machine changes no verdict."""


@dataclass(frozen=True)
class Symptoms:
    """What went wrong, and in what kind of run. None stands for what the finder cannot tell."""

    phase: Phase
    variants: Collection[str | None] = ()
    """The keys of the causes that fit."""
    cause: str | None = None
    fault: tuple[Status, str] | None = None
    """For a run that did not finish: how it ended, and the message."""
    mode: str = "dygraph"
    features: Collection[str] = ()
    dtype: str | None = None
    training: bool | None = None


@dataclass(frozen=True)
class Use:
    """One use of an op, an optimizer, a schedule or a clip."""

    name: str
    arguments: Mapping[str, Any]
    needing: Collection[str] = ()
    """The operands that need a gradient."""
    getting: Collection[str] = ()
    """Those of them that the framework is not known to cut off from it."""
    axes: int | None = None
    may_ignore_labels: bool = True


def _is_found(pattern: str, message: str) -> bool:
    # Python's own `re` has no time limit, and some patterns would keep it busy for years. Few runs get here.
    import regex

    return bool(regex.search(pattern, message, timeout=_SEARCH_SECONDS))


def has_symptoms(entry: Difference, seen: Symptoms) -> bool:
    """Raises `TimeoutError` if the search for the entry's message takes too long."""
    if seen.fault:
        is_same = entry.status == seen.fault[0] and _is_found(entry.message or "", seen.fault[1])
    else:
        is_same = entry.variant is not None and entry.variant in seen.variants and entry.cause in (None, seen.cause)
    dtypes = entry.when.dtype
    return (
        is_same
        and entry.phase in (None, seen.phase)
        and (entry.modes is None or seen.mode in entry.modes)
        and set(entry.when.features).issubset(seen.features)
        and (seen.dtype is None or dtypes is None or seen.dtype in ([dtypes] if isinstance(dtypes, str) else dtypes))
        and (seen.training is None or entry.when.training in (None, seen.training))
    )


def is_about_use(entry: Difference, use: Use) -> bool:
    when = entry.when
    return (
        use.name in (entry.op or ())
        and has_arguments(entry, use.arguments)
        and (use.axes is None or use.axes >= when.min_axes)
        and set(when.with_gradient).issubset(use.needing)
        and set(when.without_gradient).isdisjoint(use.getting)
        and (use.may_ignore_labels or not when.ignored_labels)
    )


def has_arguments(entry: Difference, arguments: Mapping[str, Any]) -> bool:
    return all(_is_as_wanted(arguments.get(name), wanted) for name, wanted in entry.when.arguments.items())


def _is_as_wanted(value: Any, wanted: Any) -> bool:
    value = list(value) if isinstance(value, tuple) else value
    if isinstance(wanted, dict) and "not" in wanted:
        return bool(value != wanted["not"])
    if isinstance(wanted, dict) and isinstance(limit := wanted.get("below"), int | float):
        parts = value if isinstance(value, list) else [value]
        return any(isinstance(part, int | float) and part < limit for part in parts)
    return bool(value == wanted)
