"""How cells are run."""

import functools
import math
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path

from harness.errors import InputError, unknown_name
from harness.support.labels import split_label

__all__ = ["Settings"]

DEVICES = ("cpu", "cuda")
MIB = 1 << 20
DEFAULT_TIMEOUT = 120.0
_MOST_DEFAULT_JOBS = 8


@dataclass(frozen=True, kw_only=True)
class Settings:
    jobs: int = 1
    """How many cells run at once."""
    threads: int = 1
    """Of each worker. It can change rounding, so it never follows from `jobs`."""
    timeout: float = DEFAULT_TIMEOUT
    """The seconds that a cell may go without reaching another node or step."""
    memory_limit: int | None = None
    """The resident bytes that a worker and its children may hold."""
    rerun: bool = True
    """Whether a failure runs once more, to see if it is flaky."""
    pythons: Mapping[str, str] = field(default_factory=dict)
    """Other interpreters, by the name that follows `@` in an adapter's label."""

    def __post_init__(self) -> None:
        for name in ("jobs", "threads", "timeout", "memory_limit"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name.replace('_', ' ')} must be a positive number, not {value}")

    def python_for(self, label: str) -> str:
        interpreter = split_label(label)[1]
        if interpreter is None:
            return sys.executable
        if interpreter not in self.pythons:
            problem = unknown_name("interpreter", interpreter, self.pythons)
            raise InputError(f"{label}: {problem} (define one as NAME=/path/to/python with --python)")
        return self.pythons[interpreter]

    def refuse_unused_pythons(self, labels: Iterable[str]) -> None:
        used = {split_label(label)[1] for label in labels}
        for name in self.pythons:
            if name not in used:
                raise InputError(f"no adapter runs under the interpreter {name!r}; name one, as in torch@{name}")


def is_shipped(label: str) -> bool:
    """Whether it is one of our own adapters. It is told without loading it."""
    return split_label(label)[0] in _shipped()


@functools.cache
def _shipped() -> set[str]:
    return distribution("parity-harness").entry_points.select(group="parity_harness.adapters").names


def default_jobs(threads: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // threads, _MOST_DEFAULT_JOBS))


def parse_names(groups: Iterable[str], what: str) -> list[str]:
    """The names in comma-separated groups, each once."""
    names = [name.strip() for group in groups for name in group.split(",")]
    if not all(names):
        raise InputError(f"{what}: a name is empty")
    return list(dict.fromkeys(names))


def parse_size(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(?:([MG])(?:I?B)?)?", text.strip().upper())
    if not found:
        raise InputError(f"the memory limit {text!r} is not a size such as 800M or 2.5G")
    return int(float(found[1]) * MIB * (1024 if found[2] == "G" else 1))


def parse_pythons(definitions: Iterable[str]) -> dict[str, str]:
    pythons = {}
    for definition in definitions:
        name, _, program = definition.partition("=")
        if not name or not program or name in pythons:
            raise InputError(f"{definition!r}: name each interpreter once, as in old=/path/to/python")
        found = shutil.which(program)
        if found is None:
            raise InputError(f"the interpreter {name!r}: {program} is not a program")
        # Not resolved: following the link would leave the virtual environment.
        pythons[name] = str(Path(found).absolute())
    return pythons
