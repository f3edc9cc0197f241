"""Which adapters run, and under which interpreter."""

import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.adapter import Adapter
from harness.adapter.registry import adapter_names, load_adapter, missing_framework
from harness.errors import InputError
from harness.support.labels import split_label

from .fingerprint import fingerprint
from .protocol import VERSION
from .settings import Settings

_FIRST = ("dygraph", "static", "torch", "paddle")

Home = tuple[str, str | None]


@dataclass(frozen=True)
class Target:
    """An adapter under an interpreter: a column of the table."""

    label: str
    missing: str | None
    """Why it cannot run, if so."""
    foreign_fingerprint: str | None = None

    @property
    def adapter(self) -> Adapter:
        return load_adapter(split_label(self.label)[0])


def home_of(label: str) -> Home:
    """Labels with the same framework and interpreter share workers."""
    name, interpreter = split_label(label)
    return load_adapter(name).framework, interpreter


def fingerprints(targets: Sequence[Target]) -> dict[str, str]:
    """Of each target's code, by its label. It looks at thousands of files."""
    return {target.label: target.foreign_fingerprint or fingerprint(target.adapter) for target in targets}


def default_labels(warn: Callable[[str], object]) -> list[str]:
    """A broken adapter that nobody named is left out with a warning."""
    names = adapter_names()
    labels = []
    for name in [*(name for name in _FIRST if name in names), *sorted(set(names).difference(_FIRST))]:
        try:
            if load_adapter(name).default:
                labels.append(name)
        except InputError as error:
            warn(f"{error}. It is left out.")
    return labels


def find_targets(labels: Sequence[str], settings: Settings) -> list[Target]:
    return [_target(label, settings) for label in labels]


def _target(label: str, settings: Settings) -> Target:
    name, interpreter = split_label(label)
    adapter = load_adapter(name)
    if interpreter is None:
        return Target(label, missing_framework(adapter))
    python = settings.python_for(label)
    try:
        probe = subprocess.run(
            [python, "-P", "-m", "harness.runner.fingerprint", name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=True,
        )
        answer = json.loads(probe.stdout.strip().rpartition("\n")[2])
    except (OSError, subprocess.CalledProcessError, ValueError) as error:
        said = (getattr(error, "stderr", "") or str(error)).strip().rpartition("\n")[2]
        raise InputError(f"{label}: {python} needs parity-harness and this adapter installed: {said}") from None
    if answer["protocol"] != VERSION:
        raise InputError(f"{label}: install the same release of parity-harness for {python} as is used here")
    missing = answer["missing"] and f"under {python}, {answer['missing']}"
    return Target(label, missing, answer["fingerprint"])
