"""Where the settings of two layers or optimizers differ."""

import math
from typing import Any

from harness.adapter.models import Settings


def _are_equal(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple) and isinstance(theirs, tuple) and len(ours) == len(theirs):
        return all(map(_are_equal, ours, theirs))
    if isinstance(ours, tuple) or isinstance(theirs, tuple):
        # One number stands for the same number on every axis.
        every = [item for value in (ours, theirs) for item in (value if isinstance(value, tuple) else (value,))]
        return all(_are_equal(every[0], item) for item in every)
    if isinstance(ours, str) or isinstance(theirs, str):
        return str(ours).lower() == str(theirs).lower()
    return math.isclose(ours, theirs, rel_tol=1e-6)


def differences(ours: Settings, theirs: Settings) -> list[str]:
    """The settings that both have, and that differ."""
    return [name for name, value in ours.items() if name in theirs and not _are_equal(value, theirs[name])]


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        return _written(value[0]) if len(set(value)) == 1 else f"({', '.join(map(_written, value))})"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def describe_differences(
    ours: Settings, theirs: Settings, names: list[str], sides: tuple[str, str] = ("reference", "port")
) -> str | None:
    sentences = []
    for name in names:
        if name == "training":
            modes = ["train" if settings[name] else "eval" for settings in (ours, theirs)]
            sentences.append(f"the {sides[0]} is in {modes[0]} mode and the {sides[1]} in {modes[1]} mode")
        else:
            word = "epsilon" if name == "eps" else name
            sentences.append(
                f"{word} is {_written(ours[name])} in the {sides[0]} and {_written(theirs[name])} in the {sides[1]}"
            )
    return "; ".join(sentences) or None
