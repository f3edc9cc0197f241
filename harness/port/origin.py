"""Tells one comparison from another in a report, when the user has not named them."""

import contextlib
import traceback
from collections import Counter
from pathlib import Path

from harness.support.current_test import current_test

_calls: Counter[tuple[Path, str]] = Counter()


def origin_of_call(out: Path) -> str:
    """The test or function that asked for the comparison, and a number if it has asked for others.

    It has no line number and nothing of the models, so that it stays the same when the port is mended.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_globals.get("__package__") != __package__)
    code = next(frames).f_code
    file = Path(code.co_filename)
    with contextlib.suppress(ValueError):
        file = file.relative_to(Path.cwd())
    place = current_test() or f"{file}:{code.co_qualname}"
    key = out.resolve(), place
    _calls[key] += 1
    return place if _calls[key] == 1 else f"{place} #{_calls[key]}"
