"""Cheap signs that files, or anything else, have changed."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    path: str
    size: int
    modified_ns: int
    changed_ns: int
    """A copy or a build tool can set the time of modification back, but not this."""


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def stamps(files: Iterable[str | Path]) -> list[Stamp]:
    """Of each file that exists."""
    found = []
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116  (a framework has thousands, and Path doubles the time)
        except (OSError, ValueError):
            continue
        found.append(Stamp(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return found
