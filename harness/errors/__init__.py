"""The errors that cross package boundaries."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input or usage. The message is for the user, and the command exits with 2."""


class UnsupportedError(Exception):
    """The framework cannot express the case. The cell is `unsupported`, with this reason."""


class SkippedError(Exception):
    """A framework, device, data set or opt-in is missing here. The cell is `skipped`, with this reason."""


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that a name is unknown, and offer the nearest valid one."""
    choices = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1, cutoff=0.6)
    if nearest:
        hint = f"did you mean {nearest[0]!r}?"
    elif not choices:
        hint = "there are none"
    elif len(choices) <= 12:
        hint = "choose from " + ", ".join(choices)
    else:
        hint = f"the nearest is {difflib.get_close_matches(str(name), choices, n=1, cutoff=0)[0]!r}"
    return f"unknown {kind} {name!r}; {hint}"
